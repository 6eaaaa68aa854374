import json
import pkgutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from bundled_configs import bundled_config
from data_builders import TASK_NAMES

import shiftvit_mm
from shiftvit_mm.apis import demo
from shiftvit_mm.cli import commands, main
from shiftvit_mm.models.build import build_model
from shiftvit_mm.tasks import SEGMENTATION
from shiftvit_mm.utils.config_files import list_configs, load_config

COMMANDS = [entry.name for entry in pkgutil.iter_modules(commands.__path__)]
TOOLS = Path(__file__).parents[2] / "tools"


def test_the_config_tree_is_complete():
    sizes = [f"{family}_{size}" for family in ("shift", "swin") for size in "tsb"]
    every = sizes + [f"shift_{size}_light" for size in "tsb"]
    expected = {f"{b}_imagenet" for b in every} | {f"upernet_{b}_ade20k" for b in every}
    for schedule in ("", "_3x"):
        expected |= {f"mask_rcnn_{b}{schedule}_coco" for b in every}
        expected |= {f"cascade_mask_rcnn_{b}{schedule}_coco" for b in sizes}
    assert {name for name in list_configs() if "/" not in name} == expected


@pytest.mark.parametrize("name", [name for name in list_configs() if "baselines/" in name])
def test_every_baseline_loads(name):
    assert bundled_config(name).model.backbone.depth == 50


@pytest.mark.parametrize("name", [name for name in list_configs() if "baselines/" not in name])
def test_every_config_builds_a_model_whose_parts_fit(name):
    cfg = bundled_config(name)
    with torch.device("meta"):
        model = build_model(cfg)
    takers = [
        cfg.model.get(part) or {} for part in ("neck", "decode_head", "head", "panoptic_head")
    ]
    channels = next(part["in_channels"] for part in takers if "in_channels" in part)
    assert list(model.backbone.out_channels) == ([channels] if type(channels) is int else channels)
    assert cfg.auto_scale_lr.base_batch_size % cfg.train_dataloader.batch_size == 0


@pytest.mark.parametrize("task", TASK_NAMES)
def test_a_work_dir_holds_the_results_and_test_repeats_them(task, trained, shapes, tmp_path):
    run = trained(task)
    files = {"last.pth", "best.pth", "metrics.json", "curves.png", "config.py", "train.log"}
    assert files <= {path.name for path in run.iterdir()}
    assert list(run.glob("samples/overlays/**/*.*"))
    meta = torch.load(run / "last.pth", weights_only=True)["meta"]
    assert (meta["format_version"], meta["dataset_meta"]["classes"][-1]) == (2, "triangle")

    arguments = [
        run / "config.py",
        run / "last.pth",
        "--data",
        shapes(task),
        "--work-dir",
        tmp_path,
    ]
    assert main(["test", *map(str, arguments)]) == 0

    scores = [json.loads((folder / "metrics.json").read_text()) for folder in (run, tmp_path)]
    assert scores[0] == scores[1]


def test_multi_scale_testing_gives_another_score(trained, shapes, tmp_path):
    run, data = trained("segmentation"), shapes("segmentation")
    scored = shiftvit_mm.test(
        run / "config.py", run / "last.pth", data=data, work_dir=tmp_path, tta=True
    )
    assert 0 < scored.metrics["mIoU"] != json.loads((run / "metrics.json").read_text())["mIoU"]


def test_the_demo_learns(tmp_path, monkeypatch, capsys):
    short = replace(SEGMENTATION, demo=replace(SEGMENTATION.demo, steps=40, images=60))
    monkeypatch.setattr(demo, "task_named", lambda name: short)

    assert main(["demo", "--task", "seg", "--work-dir", str(tmp_path)]) == 0

    # Calling everything background scores about 21.
    assert json.loads((tmp_path / "metrics.json").read_text())["mIoU"] > 28
    assert len(capsys.readouterr().out.splitlines()) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train mask_rcnn_shift_t_coco", "demo"),
        ("train mask_rcnn_shift_tiny_coco", "Did you mean mask_rcnn_shift_t_coco"),
        ("train quick/classifier --data {data} --cfg-options model.backbone.size=1", "'size'"),
        ("train quick/classifier --data {data} --pretrained absent.pth", "absent.pth"),
        ("train quick/classifier --data {data} --launcher pytorch", "shiftvit-mm launch"),
        ("test quick/classifier --data {data}", "nothing to score"),
        ("train quick/classifier --data {data} --resume typo/last.pth", "no typo/last.pth"),
        ("train quick/classifier --cfg-options train_dataloader.batchsize=2", "'batch_size'?"),
        ("train quick/classifier --data {data} --cfg-options model.head.in_channels=7", "channels"),
        (
            "train quick/classifier --data {data} --cfg-options optim_wrapper.optimizer.lr=a",
            "number",
        ),
        ("run absent.py", "no script"),
    ],
)
def test_a_mistake_ends_in_one_short_message(
    arguments, message, shapes, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.format(data=shapes("classification")).split()) == 1
    assert message in capsys.readouterr().err.partition("error: ")[2]


def test_help_has_examples_and_loads_no_task_library():
    script = f"""
import contextlib, runpy, sys
from shiftvit_mm.cli import main
for name in {COMMANDS}:
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
for tool in {[str(path) for path in TOOLS.glob("*.py")]}:
    sys.argv = [tool, "--help"]
    with contextlib.suppress(SystemExit):
        runpy.run_path(tool, run_name="__main__")
sys.exit(sorted({{"mmdet", "mmseg", "mmpretrain"}} & set(sys.modules)) or 0)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("Example") == len(COMMANDS) + len(list(TOOLS.glob("*.py")))


def test_a_config_anywhere_can_build_on_a_bundled_one(tmp_path):
    (tmp_path / "mine.py").write_text(
        "_base_ = 'shiftvit_mm::upernet_shift_s_ade20k.py'\n"
        "model = dict(backbone=dict(with_cp=True))"
    )
    backbone = load_config(tmp_path / "mine.py").model.backbone
    assert (backbone.arch, backbone.with_cp) == ("small", True)
