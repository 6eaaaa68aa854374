"""Every flag of every command reaches something. A new one fails here until it does."""

from importlib import import_module
from unittest.mock import MagicMock

import pytest

from shiftvit_mm.cli import build_parser, main

PARSERS = next(a for a in build_parser()._actions if a.dest == "command_name").choices
# Each command's plainest line, and the functions to which it hands its flags.
COMMANDS = {
    "train": ("c", "apis.train.train"),
    "test": ("c", "apis.test.test"),
    "demo": ("", "apis.demo.demo"),
    "predict": ("c i --out o", "apis.predict.predict"),
    "export": ("c --out o", "apis.export.export"),
    "check_data": ("d", "apis.check_data.check_data"),
    "select_layers": ("c --count 1", "apis.select_layers.select_layers"),
    "analyze_layers": ("c", "apis.analyze_layers.analyze_layers"),
    "launch": ("2 train", "engine.torchrun.launch"),
    "benchmark": ("", "benchmark.report.run_and_save"),
    "benchmark_removal": ("c", "benchmark.report.run_and_save"),
    "check_gpu": ("", "benchmark.check_gpu.run.check_gpu utils.outputs.check_output_file"),
    "reproduce": ("coco", "reproduce.run.reproduce"),
}
FLAGS = [
    (name, action)
    for name, parser in PARSERS.items()
    for action in parser._actions
    if action.option_strings and action.dest not in ("help", "local_rank")
]
WORDS = {"cfg_options": "work_dir=x", "task": "seg", "rows": "shift_t", "data_for": "coco x"}
WORDS["checkpoint"] = "mask_rcnn_shift_t_coco x"


class Reached(BaseException):
    pass


def given(action):
    """The flag, with a value that is not its default."""
    if action.nargs == 0:
        return [action.option_strings[-1]]
    value = WORDS.get(action.dest) or next(reversed(action.choices or ["3"]))
    count = action.nargs if isinstance(action.nargs, int) else 1
    return [action.option_strings[0], *(value.split() * count)[-count:]]


def describe(value):
    """Look into the calls that a command puts off."""
    if callable(value) and (cells := getattr(value, "__closure__", None)):
        return [cell.cell_contents for cell in cells]
    return getattr(value, "keywords", value)


@pytest.mark.parametrize(
    ("name", "action"), FLAGS, ids=[f"{name} {action.option_strings[0]}" for name, action in FLAGS]
)
def test_a_flag_changes_what_its_command_does_or_is_refused(
    name, action, monkeypatch, tmp_path, capsys
):
    monkeypatch.chdir(tmp_path)
    line, targets = COMMANDS[name]
    mocks = [MagicMock(side_effect=Reached), *(MagicMock() for _ in targets.split()[1:])]
    for target, mock in zip(targets.split(), mocks, strict=True):
        module, _, function = target.rpartition(".")
        monkeypatch.setattr(import_module(f"shiftvit_mm.{module}"), function, mock)
    monkeypatch.setattr("shiftvit_mm.utils.outputs.new_folder", lambda name: tmp_path)
    for mode in "report", "prepare_slurm", "describe_plan":
        monkeypatch.setattr(f"shiftvit_mm.reproduce.run.{mode}", MagicMock(side_effect=Reached))
    if action.dest == "json":  # It changes only how the report is printed.
        mocks[0].configure_mock(side_effect=None, return_value={})
        assert (main([name, *line.split(), "--json"]), capsys.readouterr().out) == (0, "{}\n")
        return

    def outcome(flag):
        for mock in mocks:
            mock.reset_mock()
        words = [*flag, *line.split()] if name == "launch" else [*line.split(), *flag]
        try:
            return main([name, *words])
        except Reached:
            calls = [call for mock in mocks for call in mock.call_args_list]
            return repr([(list(map(describe, call.args)), call.kwargs) for call in calls])

    plain = outcome([])
    assert plain == outcome([]) != 1
    assert outcome(given(action)) != plain


# What each flag of `train` changes in the resolved run.
TRAIN_EFFECTS = {
    "--data {other}": lambda run: run.data.report["images"],
    "--work-dir elsewhere": lambda run: run.work_dir,
    "--pretrained {run}/last.pth": lambda run: run.start.checkpoint is None,
    "--epochs 3": lambda run: run.plan.steps,
    "--iters 3": lambda run: run.plan.steps,
    "--batch-size 4": lambda run: run.plan.lr,
    "--resume {run}/last.pth --work-dir new": lambda run: run.start.resumes,
    "--bands 3 2 1": lambda run: run.data.choices.bands,
    "--no-flip": lambda run: run.cfg.train_dataloader.dataset.pipeline,
    "--image-size 48": lambda run: run.cfg.train_dataloader.dataset.pipeline,
    "--no-tile": lambda run: run.cfg.get("tile"),
    "--amp": lambda run: run.dtype,
    "--auto-scale-lr": lambda run: run.plan.batch_size,
    "--seed 5": lambda run: run.cfg.randomness.seed,
    "--patience 5": lambda run: run.cfg.get("patience"),
    "--cfg-options save_every_minutes=1": lambda run: run.cfg.save_every_minutes,
}
# These need another machine or package, and have tests of their own.
TRAIN_ELSEWHERE = {"--device", "--launcher", "--tracker"}


def test_every_flag_of_train_changes_the_resolved_run(shapes, trained, monkeypatch, tmp_path):
    trained("classification")
    monkeypatch.chdir(tmp_path)
    stop = MagicMock(side_effect=Reached)
    monkeypatch.setattr(import_module("shiftvit_mm.apis.train"), "run_training", stop)
    (tmp_path / "mine.py").write_text(
        "_base_ = 'shiftvit_mm::quick/classifier.py'\n"
        "mixed_precision, train_dataloader = False, dict(batch_size=2)"
    )
    data = shapes("classification")

    def resolve(flag):
        words = flag.format(other=data / "train", run=trained("classification")).split()
        with pytest.raises(Reached):
            main(["train", "mine.py", "--data", str(data), *words])
        return stop.call_args.args[0]

    plain = resolve("")
    assert [
        flag for flag, look in TRAIN_EFFECTS.items() if look(resolve(flag)) == look(plain)
    ] == []
    covered = {flag.split()[0] for flag in TRAIN_EFFECTS} | TRAIN_ELSEWHERE
    flags = [action.option_strings for name, action in FLAGS if name == "train"]
    assert [names for names in flags if covered.isdisjoint(names)] == []


@pytest.mark.parametrize(
    "line",
    [
        "test quick/mask_rcnn --predictions a.json --tta",
        "test quick/mask_rcnn --predictions a.json --no-amp",
        "test quick/mask_rcnn --predictions a.json --image-size 64",
        "test quick/mask_rcnn --predictions a.json --no-tile",
        "predict {detector} a.jpg --out o --top-k 2",
        "predict {detector} a.jpg --out o --no-overlays --threshold 0.5",
    ],
)
def test_a_flag_that_does_not_apply_is_refused(line, trained, capsys):
    assert main(line.format(detector=trained("detection") / "last.pth").split()) == 1
    assert "no effect" in capsys.readouterr().err
