"""The libraries' own tools on our runs, through `shiftvit-mm run`."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot as plt
from mmengine import DefaultScope
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from PIL import Image

from shiftvit_mm.cli import main
from shiftvit_mm.compat.library_tools import count_confused_pixels
from shiftvit_mm.engine.logs.rows import Row
from shiftvit_mm.engine.logs.scalars import ScalarsFile


@pytest.fixture
def tool(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("LOCAL_RANK", "0")  # test.py would set it for good.
    plt.switch_backend("agg")

    def run(*arguments):
        with DefaultScope.overwrite_default_scope("mmengine"):
            return main(["run", *map(str, arguments)])

    yield run
    plt.close("all")


@pytest.mark.parametrize(
    ("library", "score", "key", "places"),
    [
        ("mmdet", "coco/bbox_mAP", "bbox_mAP", [2, 4, 5]),
        ("mmseg", "mIoU", "mIoU", [8, 16, 20]),
        ("mmpretrain", "accuracy/top1", "accuracy/top1", [8, 16, 20]),
    ],
)
def test_analyze_logs_plots_every_row_in_its_place(
    library, score, key, places, tool, monkeypatch, capsys
):
    # The tools take only their style from seaborn.
    monkeypatch.setitem(sys.modules, "seaborn", SimpleNamespace(set_style=id))
    monkeypatch.setattr(plt, "show", lambda: None)
    log, steps = ScalarsFile(Path("scalars.json"), 4, []), range(2, 21, 2)
    for step in steps:
        log.add(Row(step, False, dict(lr=0.1, loss=1 / step, time=0.5)))
        if step in (8, 16, 20):
            log.add(Row(step, True, {score: step / 100}))
    script = f"{library}::analysis_tools/analyze_logs.py"
    plot = [] if library == "mmseg" else ["plot_curve"]

    assert tool(script, *plot, "scalars.json", "--keys", "loss", key) == 0

    losses, scores = (line.get_xydata().T.tolist() for line in plt.gca().lines)
    assert losses == [list(steps), [1 / step for step in steps]]
    assert scores == [places, [0.08, 0.16, 0.2]]
    if plot:
        assert tool(script, "cal_train_time", "scalars.json") == 0
        assert "average iter time: 0.5000" in capsys.readouterr().out


def test_a_runs_scalars_are_its_history(trained):
    folder = trained("detection")
    history = json.loads((folder / "history.json").read_text())
    *training, scores = map(json.loads, (folder / "scalars.json").read_text().splitlines())
    assert training == history["training"]
    assert scores.items() > history["validation"][0].items()


def test_a_tool_names_the_package_that_it_lacks(tool, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "seaborn", None)
    assert tool("mmdet::analysis_tools/analyze_logs.py") == 1
    assert "pip install seaborn" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("library", "task", "out"), [("mmdet", "detection", "a.pkl"), ("mmseg", "segmentation", "maps")]
)
def test_a_run_is_scored_drawn_and_analysed(library, task, out, tool, trained, tmp_path):
    config, weights = trained(task) / "config.py", trained(task) / "best.pth"
    tools = f"{library}::analysis_tools"
    settings = ["dataset.indices=2", "num_workers=0", "persistent_workers=False"]
    options = [f"{loop}_dataloader.{setting}" for loop in ("train", "test") for setting in settings]
    # In one process, mmengine mixes up the visualizers of runs with one name and second.
    options.append(f"experiment_name={library}")
    for command in (
        [f"{library}::test.py", config, weights, "--out", out, "--show-dir", tmp_path / "shown"],
        [f"{tools}/confusion_matrix.py", config, out, "."],
        [f"{tools}/browse_dataset.py", config, "--not-show", "--output-dir=data"],
    ):
        assert tool(*command, "--cfg-options", *options) == 0

    assert len(list(Path("shown").rglob("*.[jp][pn]g"))) == 2
    assert len(list(Path("data").iterdir())) == 2
    assert Image.open("confusion_matrix.png").width > 1000


def test_mmseg_counts_operations(tool, trained, capsys):
    config = trained("segmentation") / "config.py"
    assert tool("mmseg::analysis_tools/get_flops.py", config, "--shape", 64) == 0
    assert "Flops: " in capsys.readouterr().out


class LabelMaps(list):
    """A test set of 150 classes whose file names are not in its order."""

    metainfo = dict(classes=range(150))  # noqa: RUF012

    def get_data_info(self, index):
        return dict(img_path=f"{9 - index}.jpg")


@given(
    st.lists(st.tuples(st.integers(0, 149) | st.just(255), st.integers(0, 149)), max_size=9),
    st.booleans(),
)
def test_confused_pixels_are_counted_exactly(pixels, counts_from_one):
    dataset, files, expected = LabelMaps(), [], np.zeros((256, 150))
    for truth, predicted in pixels:
        sample = SegDataSample(metainfo=dict(reduce_zero_label=counts_from_one))
        sample.gt_sem_seg = PixelData(data=torch.tensor([[[truth]]]))
        dataset.append(dict(data_samples=sample))
        files.insert(0, np.array([[predicted + counts_from_one]], np.uint8))
        expected[truth, predicted] += 1
    assert (count_confused_pixels(dataset, files) == expected[:150]).all()
