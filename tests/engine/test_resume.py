import json
import multiprocessing
import os
import signal

import pytest
import torch
from data_builders import TASK_NAMES
from probes import CountReads, assert_same_weights

from shiftvit_mm.checkpoint.format import read_checkpoint
from shiftvit_mm.checkpoint.writing import write_checkpoint
from shiftvit_mm.engine.loops.stop_signals import stop_signals
from shiftvit_mm.errors import UserError
from shiftvit_mm.utils.config_files import load_config

EVERY_STEP = {"default_hooks.checkpoint.interval": 1}


def signal_at(step, number=signal.SIGTERM):
    def send(runner, model):
        if runner.iter == step - 1:
            # A terminal or a scheduler signals the loader's workers too.
            for process in [*multiprocessing.active_children(), multiprocessing.current_process()]:
                os.kill(process.pid, number)

    return send


def step_of(path):
    return read_checkpoint(path).meta["step"]


@pytest.mark.parametrize("task", TASK_NAMES)
def test_a_stopped_run_ends_as_an_unbroken_one(task, run, tmp_path):
    drop_path = {"model.backbone.drop_path_rate": 0.3}
    unbroken = run(task, "unbroken", options=drop_path)
    for workers, number in ((0, signal.SIGINT), (2, signal.SIGTERM)):
        options, name = drop_path | {"train_dataloader.num_workers": workers}, f"with{workers}"
        with pytest.raises(KeyboardInterrupt, match=r"Step 2 is saved.*--resume"):
            run(task, name, signal_at(2, number), options)
        assert not multiprocessing.active_children()

        resumed = run(task, name, options=options, resume=True)

        assert_same_weights(unbroken.work_dir, resumed.work_dir)
        assert resumed.metrics == unbroken.metrics


def test_an_averaged_model_resumes_exactly(run):
    options = {"custom_hooks": [dict(type="Probe"), dict(type="EMAHook", momentum=0.3)]}
    unbroken = run(name="unbroken", options=options)
    with pytest.raises(KeyboardInterrupt):
        run(each_step=signal_at(2, stop_signals()[-1]), options=options)
    assert_same_weights(unbroken.work_dir, run(options=options, resume=True).work_dir)


def test_resuming_late_reads_only_the_samples_still_to_come(run, quick_config, tmp_path):
    pipeline = load_config(quick_config("classification")).train_pipeline
    options = {"train_dataloader.dataset.pipeline": [*pipeline, dict(type="CountReads")]}
    with pytest.raises(KeyboardInterrupt):
        run(each_step=signal_at(1), options=options, iters=100_002)
    content = torch.load(tmp_path / "run/last.pth", weights_only=True)
    content["meta"]["step"] = 100_000
    write_checkpoint(tmp_path / "run/last.pth", content)
    CountReads.count = 0

    run(options=options, iters=100_002, resume=True)

    assert CountReads.count == 2 * 4


def test_a_cut_checkpoint_is_named_and_the_one_before_used(run, capsys):
    whole = run(name="whole", options=EVERY_STEP).work_dir
    folder = run(options=EVERY_STEP).work_dir
    assert sorted(step_of(path) for path in folder.glob("checkpoints/*")) == [3, 4]
    (folder / "last.pth").write_bytes((folder / "last.pth").read_bytes()[:5000])

    run(options=EVERY_STEP, resume=True)

    shown = capsys.readouterr().err
    assert "last.pth is cut short" in shown
    assert "step_00000004.pth at step 4" in (folder / "train.log").read_text()
    assert_same_weights(whole, folder)


def test_resuming_nothing_starts_from_the_initial_weights(run):
    log = (run(resume=True, iters=1).work_dir / "train.log").read_text()
    assert "Found no whole checkpoint to resume. Starting from random weights." in log


def test_a_changed_recipe_is_reported_and_followed(run, capsys):
    def rates(result):
        rows = json.loads((result.work_dir / "history.json").read_text())["training"]
        return [row["lr"] for row in rows]

    run(iters=2)
    extended = run(resume=True)

    assert "train_cfg.max_iters: 2 -> 5" in capsys.readouterr().err
    assert rates(extended)[2:] == rates(run(name="planned"))[2:]
    with pytest.raises(UserError, match="past this recipe's 2"):
        run(iters=2, resume=True)
    with pytest.raises(UserError, match="Resume with --batch-size 4"):
        run(batch_size=2, resume=True)


def test_the_best_score_survives_a_resume(run):
    folder = run(iters=2).work_dir
    best = torch.load(folder / "best.pth", weights_only=True)
    best["meta"]["metrics"]["accuracy/top1"] = 101.0
    write_checkpoint(folder / "best.pth", best)

    run(resume=True)

    assert (step_of(folder / "best.pth"), step_of(folder / "last.pth")) == (2, 5)


def test_the_timer_saves_between_validations(run, tmp_path):
    seen = []
    last = tmp_path / "run/last.pth"
    run(
        each_step=lambda *_: seen.append(last.exists() and step_of(last)),
        options={"save_every_minutes": 0},
        iters=3,
    )
    assert seen == [False, 1, 2]


def test_a_new_run_never_overwrites_an_old_one(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = run(work_dir=None, iters=1).work_dir
    stored = {path: path.read_bytes() for path in first.rglob("*") if path.is_file()}

    with pytest.raises(UserError, match="already holds a run"):
        run(work_dir=first)
    second = run(work_dir=None, iters=1).work_dir

    assert (first.name, second.name) == ("quick_classifier", "quick_classifier-2")
    assert run(work_dir=None, iters=2, resume=True).work_dir == second
    assert stored == {path: path.read_bytes() for path in stored}
