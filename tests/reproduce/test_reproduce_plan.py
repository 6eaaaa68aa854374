"""Plans, Slurm scripts and reports of full-size rows, for which nothing is trained."""

import csv
import os
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from bundled_configs import bundled_config
from hypothesis import given
from hypothesis import strategies as st

from shiftvit_mm.cli import build_parser, main
from shiftvit_mm.errors import UserError
from shiftvit_mm.reproduce.costs import Cost
from shiftvit_mm.reproduce.datasets import COCO
from shiftvit_mm.reproduce.jobs import Job, plan_jobs, scores_file
from shiftvit_mm.reproduce.launch import command_line, write_slurm_scripts
from shiftvit_mm.reproduce.plot import plot
from shiftvit_mm.reproduce.record import make_record, resume_record
from shiftvit_mm.reproduce.report_files import write_report
from shiftvit_mm.reproduce.request import Request
from shiftvit_mm.reproduce.results import Result
from shiftvit_mm.reproduce.run import describe_plan
from shiftvit_mm.reproduce.zoo import read_rows
from shiftvit_mm.utils.files import write_json

CASCADE = "cascade_mask_rcnn_swin_t_3x_coco"
WHOLE_COCO = dict(layout="COCO JSON (COCO)", classes=["x"] * 80, images=dict(COCO.images))


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def steps(request):
    return [
        (planned.job.row.name, step) for planned in plan_jobs(request) for step in planned.steps
    ]


def finish(job, record):
    record.write(job.folder)
    scores = {"coco/bbox_mAP": 0.5, "coco/segm_mAP": 0.44}
    write_json(scores_file(job.folder, job.row.metrics[0]), scores)


def reported(request, name):
    with write_report(request).with_suffix(".csv").open(encoding="utf-8") as file:
        return next(line for line in csv.DictReader(file) if line["Model"] == name)


def test_a_dry_run_needs_no_data_and_writes_nothing(capsys):
    assert main(["reproduce", "ade20k", "--dry-run", "--rows", "swin_t", "--gpus", "8"]) == 0
    commands = [line for line in capsys.readouterr().out.splitlines() if " launch 8 " in line]
    assert [" --tta" in command for command in commands] == [False, False, True]
    assert "--pretrained=hf://timm/swin_tiny" in commands[0]
    assert list(Path().iterdir()) == []


def test_pretraining_runs_once_and_only_where_no_weights_are_public():
    plan = steps(Request("coco", ["mask_rcnn_shift_t_coco", "shift_b_3x"]))
    training = {name: step.arguments for name, step in plan if step.command == "train"}
    assert [name for name, step in plan].count("shift_b_imagenet") == 2  # Train and test.
    assert training.pop("mask_rcnn_shift_t_coco")["pretrained"].endswith("shiftvit_tiny_r2.pth")
    assert next(iter(training)) == "shift_b_imagenet"
    trained = str(training.pop("shift_b_imagenet")["work_dir"] / "last.pth")
    assert [arguments["pretrained"] for arguments in training.values()] == [trained] * 2


def test_a_checkpoint_replaces_training_or_pretraining():
    [(name, step)] = steps(Request("coco", checkpoints={CASCADE: "whole.pth"}))
    assert (name, step.command, step.arguments["checkpoint"]) == (CASCADE, "test", "whole.pth")
    request = Request("coco", ["mask_rcnn_shift_b_coco"], checkpoints={"shift_b_imagenet": "b.pth"})
    assert [step.arguments.get("pretrained") for _, step in steps(request)] == ["b.pth", None]


def test_token_merging_scores_the_slim_model_of_its_row():
    *before, (_, step) = steps(Request("attention_removal", ["deit_b_40_merging_imagenet"]))
    assert {name for name, _ in before} == {"deit_b_40_imagenet"}
    assert step.arguments["checkpoint"].endswith("deit_b_40_imagenet/train/slim.pth")


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1))
def test_a_steps_command_line_says_what_its_call_does(folder):
    options = {"model.backbone.with_cp": True}
    request = Request("coco", [CASCADE], {"coco": Path("/", folder)}, iters=5, cfg_options=options)
    job = Job(read_rows()[CASCADE], request)
    vars(job)["cfg"] = bundled_config(CASCADE)
    for step in job.pending_steps(needs_weights=False):
        parsed = vars(build_parser().parse_args(command_line(step, 1)[3:]))
        assert {name: str(parsed[name]) for name in step.arguments} == {
            name: str(value) for name, value in step.arguments.items()
        }


def test_slurm_jobs_wait_for_their_pretraining(tmp_path):
    odd = tmp_path / "my $(data) 'set'"
    request = Request("coco", ["mask_rcnn_shift_b_coco"], {"coco": odd}, processes=8)
    submit = write_slurm_scripts(request, plan_jobs(request))
    sbatch = tmp_path / "sbatch"
    sbatch.write_text('#!/bin/sh\necho "$@" >> submitted\necho "41;cluster"\n')
    sbatch.chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    subprocess.run([submit, "--partition=gpu"], env=env, check=True)
    assert (submit.parent / "submitted").read_text().splitlines() == [
        "--parsable --partition=gpu shift_b_imagenet.sbatch",
        "--parsable --dependency=afterok:41 --partition=gpu mask_rcnn_shift_b_coco.sbatch",
    ]
    script = (submit.parent / "shift_b_imagenet.sbatch").read_text()
    args = build_parser().parse_args(shlex.split(script.splitlines()[-1])[4:])
    assert (args.data_for, args.gpus) == ([["coco", str(odd)]], 8)
    assert [row.name for row in replace(request, patterns=args.rows).rows] == ["shift_b_imagenet"]


def test_a_whole_run_is_a_reproduction_and_the_other_rows_say_not_run():
    request = Request("coco", processes=8)
    job = Job(read_rows()[CASCADE], request)
    finish(job, make_record(job, WHOLE_COCO, None))
    line = reported(request, CASCADE)
    shown = [line[column] for column in ("Published", "Measured", "Difference", "Trial", "Status")]
    assert shown == ["50.4", "50.00", "-0.40", "", "reproduction"]
    other = reported(request, "mask_rcnn_shift_t_coco")
    assert (other["Measured"], other["Images/s"], other["Status"]) == ("not run",) * 3
    assert f"{CASCADE}: finished" in describe_plan(replace(request, patterns=[CASCADE]))


@pytest.mark.parametrize(
    ("iters", "data", "reason"),
    [
        (1000, {}, "1000 steps"),
        (None, dict(images=dict(train=64, val=5000)), "not the whole of COCO"),
        (None, dict(images=dict(train=118287, val=4999)), "not the whole of COCO"),
        (None, dict(layout="COCO JSON"), "not the whole of COCO"),
        (None, dict(held_out=True), "not the whole of COCO"),
        (None, dict(classes=["x"] * 79), "not the whole of COCO"),
    ],
)
def test_other_data_or_a_shorter_schedule_is_never_a_reproduction(iters, data, reason):
    job = Job(read_rows()[CASCADE], Request("coco", iters=iters, processes=8))
    finish(job, make_record(job, WHOLE_COCO | data, None))
    line = reported(Request("coco"), CASCADE)
    shown = [line[column] for column in ("Measured", "Difference", "Trial", "Status")]
    assert shown == ["not run", "", "50.00", f"trial: {reason}"]


@pytest.mark.parametrize(
    ("iters", "images", "setting"),
    [(1000, COCO.images, "number of steps"), (None, dict(train=64, val=32), "dataset")],
)
def test_a_trial_is_never_continued_as_the_real_run(iters, images, setting):
    trial, real = (Job(read_rows()[CASCADE], Request("coco", iters=n)) for n in (iters, None))
    finish(trial, make_record(trial, WHOLE_COCO | dict(images=images), None))
    with pytest.raises(UserError, match=f"holds a run with another {setting}"):
        resume_record(real, make_record(real, WHOLE_COCO, None), will_train=True)


def test_other_weights_under_the_same_file_name_are_another_run():
    job = Job(read_rows()[CASCADE], Request("coco", checkpoints={CASCADE: "model.pth"}))
    Path("model.pth").write_bytes(b"first")
    finish(job, make_record(job, WHOLE_COCO, None))
    Path("model.pth").write_bytes(b"second")
    with pytest.raises(UserError, match="holds a run with another checkpoint"):
        resume_record(job, make_record(job, WHOLE_COCO, None), will_train=False)


@pytest.mark.parametrize(("quick", "scores"), [(False, [[50.4], [7.0]]), (True, [[7.0]])])
def test_published_scores_are_plotted_apart_from_trials_and_only_at_full_size(quick, scores):
    row = read_rows()[CASCADE]
    result = Result(row, row.metrics[0].name, Cost(images_per_second=3), 50.4, None, 7.0, "trial")
    panels = plot(Request("coco", quick=quick), [result]).axes
    assert [[line.get_ydata()[0] for line in axes.lines] for axes in panels] == scores


def test_a_row_that_starts_from_a_trial_is_one():
    job = Job(read_rows()[CASCADE], Request("coco", processes=8))
    before = make_record(job, WHOLE_COCO | dict(layout=""), None)
    assert make_record(job, WHOLE_COCO, before).trial == ["starts from a trial"]


def test_accumulation_is_reported_even_after_resuming_on_more_gpus():
    few, many = (Job(read_rows()[CASCADE], Request("coco", processes=n)) for n in (2, 8))
    finish(few, make_record(few, WHOLE_COCO, None))
    finish(many, resume_record(many, make_record(many, WHOLE_COCO, None), will_train=True))
    assert reported(many.request, CASCADE)["Status"] == "reproduction: SyncBN saw 4 images, not 16"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cocoa", "There is no table 'cocoa'"),
        ("coco --iters 0", "--iters must be above 0"),
        ("coco --gpus 0", "--gpus must be above 0"),
        ("coco --data-for voc here", "There is no dataset 'voc'"),
        ("coco --checkpoint swin a.pth", "neither a chosen row"),
        ("coco --cfg-options train_cfg.max_epochs=1", "would change the recipe"),
        ("coco --rows mask_rcnn_shift_b_coco", "needs ImageNet-1k (--data-for imagenet DIR)"),
        ("coco --rows mask_rcnn_swin_t_coco --slurm", "needs COCO (--data DIR)"),
    ],
)
def test_mistakes_are_explained_before_anything_is_written(arguments, message, capsys):
    assert main(["reproduce", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert list(Path().iterdir()) == []
