"""Each table from pretraining to the report, with small models."""

import csv
import json
import subprocess
import sys
import time

import pytest

from shiftvit_mm.cli import main
from shiftvit_mm.errors import UserError
from shiftvit_mm.reproduce import launch
from shiftvit_mm.reproduce.datasets import DATASETS
from shiftvit_mm.reproduce.request import Request
from shiftvit_mm.reproduce.run import reproduce


@pytest.fixture
def arguments(shapes, tmp_path):
    data = [word for d in DATASETS for word in ("--data-for", d.name, str(shapes(d.task.name)))]
    return lambda table, *more: [
        *("reproduce", table, "--quick", "--work-dir", str(tmp_path), *data, *more)
    ]


def scored_lines(root, table):
    assert (root / f"{table}.png").read_bytes().startswith(b"\x89PNG")
    assert "quick run with small models" in (root / f"{table}.md").read_text(encoding="utf-8")
    with (root / f"{table}.csv").open(encoding="utf-8") as file:
        lines = list(csv.DictReader(file))
    assert {(line["Measured"], line["Difference"]) for line in lines} == {("not run", "")}
    return [line for line in lines if line["Trial"]]


@pytest.mark.parametrize(
    ("table", "row", "start"),
    [
        ("imagenet", "resnet50_imagenet", None),
        ("ablations", "scheme_1_sgd", None),
        ("coco", "mask_rcnn_shift_t_coco", "shift_t_imagenet"),
        ("attention_removal", "deit_t_25_imagenet", "deit_t_imagenet"),
    ],
)
def test_a_table_goes_from_pretraining_to_the_report(table, row, start, arguments, tmp_path):
    assert main(arguments(table, "--rows", row, "--iters", "2")) == 0
    root = tmp_path / f"quick_{table}"
    line = scored_lines(root, table)[-1]
    assert line["Model"] == row
    assert line["Status"].startswith("trial: small model")
    assert all(float(line[column]) > 0 for column in ("Parameters (M)", "GMACs", "Images/s"))
    source = root / start / "train/last.pth" if start else "random weights"
    assert f"Starting from {source}" in (root / row / "train/train.log").read_text()


def test_a_killed_table_skips_what_finished_and_resumes_the_rest(arguments, tmp_path):
    row, root = "upernet_shift_t_ade20k", tmp_path / "quick_ade20k"
    command = arguments("ade20k", "--rows", row, "--iters", "6")
    # The run saves after every step, so that the kill finds a checkpoint in mid-run.
    script = (
        "import sys, shiftvit_mm.cli, shiftvit_mm.engine.work_dir.train_state as state;"
        "state.TrainState.timer_is_due = lambda self: True; shiftvit_mm.cli.main(sys.argv[1:])"
    )
    with subprocess.Popen([sys.executable, "-c", script, *command]) as process:
        while process.poll() is None and not (root / row / "train/last.pth").exists():
            time.sleep(0.01)
        process.kill()
    assert not (root / row / "train/metrics.json").exists()
    pretrained = root / "shift_t_imagenet/train/last.pth"
    written = pretrained.stat().st_mtime_ns

    assert main(command) == 0
    assert pretrained.stat().st_mtime_ns == written
    assert "Resuming" in (root / row / "train/train.log").read_text()
    history = json.loads((root / row / "train/history.json").read_text())
    assert [entry["step"] for entry in history["training"]] == [1, 2, 3, 4, 5, 6]
    assert [line["Metric"] for line in scored_lines(root, "ade20k")] == ["mIoU", "mIoU(ms+flip)"]


def test_a_failure_stops_only_the_rows_that_start_from_it(tmp_path, monkeypatch):
    def train(config, **arguments):
        if config.parent.name == "shift_t_imagenet":
            raise UserError("Out of memory.")
        started.append(config.parent.name)

    started = []
    monkeypatch.setattr(launch, "_COMMANDS", dict(train=train, test=lambda **arguments: None))
    rows = ["upernet_shift_t_ade20k", "upernet_shift_t_light_ade20k"]
    outcome = reproduce(Request("ade20k", rows, work_dir=tmp_path, quick=True))
    assert list(outcome.failures) == ["shift_t_imagenet", "upernet_shift_t_ade20k"]
    assert started == ["shift_t_light_imagenet", "upernet_shift_t_light_ade20k"]
    assert "unfinished" in outcome.report.read_text(encoding="utf-8")
