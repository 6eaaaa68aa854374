"""From a trained model to a slim one, through the commands' own functions."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.runner import Runner

import shiftvit_mm
from shiftvit_mm.apis.analyze_layers import analyze_layers
from shiftvit_mm.apis.select_layers import select_layers
from shiftvit_mm.benchmark.attention_removal import benchmark_removal
from shiftvit_mm.benchmark.largest_batch import largest_batch
from shiftvit_mm.checkpoint.format import read_checkpoint
from shiftvit_mm.checkpoint.loading import load_weights
from shiftvit_mm.cli import main
from shiftvit_mm.errors import UserError
from shiftvit_mm.models.build import build_model, library_scope
from shiftvit_mm.pruning.dilution import DilutionHook
from shiftvit_mm.utils.config_files import load_config

VIT = dict(embed_dims=16, depth=4, num_heads=2)
RUN = dict(iters=4, batch_size=4, amp=False)
EVERY_STEP = {"train_cfg.val_interval": 1, "default_hooks.checkpoint.interval": 1}


def scales(path):
    """The first diluted block's factors: the shortcut's, then the attention's if it has one."""
    found = [(n, t.item()) for n, t in read_checkpoint(path).tensors.items() if "_scale" in n]
    block = found[0][0].rpartition(".")[0]
    return [value for name, value in found if name.startswith(f"{block}.")]


@pytest.fixture(scope="module")
def selected(tmp_path_factory, shapes):
    root, data = tmp_path_factory.mktemp("removal"), shapes("classification")
    cfg = load_config("attention_removal/deit_t_quick")
    cfg.model.backbone.arch, cfg.model.head.in_channels = VIT, 16
    shiftvit_mm.train(cfg, data=data, work_dir=root / "whole", pretrained="none", **RUN)
    return select_layers(cfg, root / "whole/last.pth", data=data, count=2, work_dir=root / "picked")


@pytest.fixture(scope="module")
def diluted(selected):
    folder = selected.work_dir.with_name("diluted")
    options = {**EVERY_STEP, "default_hooks.checkpoint.max_keep_ckpts": 4}
    return shiftvit_mm.train(selected.config, work_dir=folder, cfg_options=options, **RUN)


@given(decay=st.sampled_from(["linear", "cosine"]), end=st.floats(0, 1), steps=st.integers(1, 50))
def test_the_scale_falls_from_one_to_exactly_zero(decay, end, steps):
    values = [DilutionHook(decay, end).attention_scale(step, steps) for step in range(steps + 1)]
    assert values == sorted(values, reverse=True)
    assert (values[0], values[-1]) == (1 if end else 0, 0)


def test_the_two_decays():
    assert DilutionHook().attention_scale(100, 400) == pytest.approx(2 / 3)
    assert DilutionHook("cosine").attention_scale(100, 400) == pytest.approx(0.75)
    with pytest.raises(UserError, match="linear or cosine"):
        DilutionHook("cos")
    with pytest.raises(UserError, match="from 0 to 1"):
        DilutionHook(end=300)


def test_selection_writes_its_results_and_never_overwrites_them(selected):
    report = json.loads((selected.work_dir / "selection.json").read_text())
    assert [int(min(row, key=row.get)) for row in report["scores"]] == report["removed"]
    assert report["images"] == 12
    assert (selected.work_dir / "scores.png").stat().st_size > 1000
    assert load_config(selected.config).model.backbone.diluted_attention == sorted(selected.removed)
    with pytest.raises(UserError, match="exists already"):
        select_layers(selected.config, count=1, work_dir=selected.work_dir)


def test_checkpoints_follow_the_schedule_and_best_waits_for_zero(diluted):
    steps = sorted(diluted.work_dir.glob("checkpoints/*.pth"))
    expected = [[4 / 3, 2 / 3], [5 / 3, 1 / 3], [2.0, 0.0]]
    torch.testing.assert_close(list(map(scales, steps)), expected, atol=1e-6, rtol=0)
    assert scales(diluted.work_dir / "best.pth") == [2, 0]


def test_the_slim_model_stands_alone_and_equals_the_diluted_one(diluted, shapes):
    outputs, images = [], torch.randn(2, 3, 64, 64)
    for config, weights in ("config.py", "last.pth"), ("slim.py", "slim.pth"):
        model = build_model(load_config(diluted.work_dir / config)).eval()
        load_weights(model, read_checkpoint(diluted.work_dir / weights))
        outputs.append(model(images))
    assert torch.equal(*outputs)
    assert sum("qkv.weight" in name for name in model.state_dict()) == 2
    scored = shiftvit_mm.test(diluted.work_dir / "slim.py", work_dir=diluted.work_dir)
    assert scored.metrics == diluted.metrics
    out, photos = diluted.work_dir / "predicted", shapes("classification") / "val"
    assert not main(["predict", str(diluted.work_dir / "slim.pth"), str(photos), "--out", str(out)])


def test_a_slim_config_names_the_weights_beside_it_wherever_it_is_moved(diluted, tmp_path):
    moved = shutil.copytree(diluted.work_dir, tmp_path / """Ann's "best" run""")
    assert load_config(moved / "slim.py").load_from == str(moved / "slim.pth")


def test_a_runs_config_alone_does_not_pass_its_initial_weights_off_as_the_result(diluted, tmp_path):
    config = diluted.work_dir / "config.py"
    assert load_config(config).load_from
    for use in (shiftvit_mm.test, partial(select_layers, count=1)):
        with pytest.raises(UserError, match=r"Give a checkpoint too, such as .*last\.pth"):
            use(config)
    options = dict(load_from=str(diluted.work_dir / "last.pth"))
    scored = shiftvit_mm.test(config, work_dir=tmp_path, cfg_options=options)
    assert scored.metrics == diluted.metrics


def test_a_resumed_run_ends_with_the_same_slim_model(selected, diluted, tmp_path):
    shutil.copy(min(diluted.work_dir.glob("checkpoints/*.pth")), tmp_path / "last.pth")
    shiftvit_mm.train(selected.config, work_dir=tmp_path, resume=True, **RUN)
    resumed, straight = (read_checkpoint(p / "slim.pth") for p in (tmp_path, diluted.work_dir))
    torch.testing.assert_close(resumed.tensors, straight.tensors, atol=0, rtol=0)


def test_stock_runner_counts_optimizer_steps_and_can_leave_out_compensation(diluted, tmp_path):
    options = {**EVERY_STEP, "train_cfg.val_interval": 8, "train_cfg.max_iters": 8}
    options |= {"optim_wrapper.accumulative_counts": 2, "custom_hooks.0.compensate": False}
    options |= {"default_hooks.checkpoint.max_keep_ckpts": -1, "work_dir": str(tmp_path)}
    cfg = load_config(diluted.work_dir / "config.py", options)
    with library_scope(cfg):
        Runner.from_cfg(cfg).train()
    seen = [scales(tmp_path / f"iter_{batches}.pth") for batches in (1, 2, 3, 4)]
    expected = [[1.0, 1.0], [1.0, 2 / 3], [1.0, 2 / 3], [1.0, 1 / 3]]
    torch.testing.assert_close(seen, expected, atol=1e-6, rtol=0)
    assert scales(tmp_path / "slim.pth") == [1]


def test_a_slim_model_is_not_diluted_again_but_can_lose_more_layers(selected, diluted, tmp_path):
    slim = diluted.work_dir / "slim.pth"
    with pytest.raises(UserError, match="already lost"):
        shiftvit_mm.train(selected.config, work_dir=tmp_path / "again", pretrained=slim, **RUN)
    more = select_layers(selected.config, slim, count=1, method="random", work_dir=tmp_path)
    shiftvit_mm.train(more.config, work_dir=tmp_path / "more", **RUN)
    stored = read_checkpoint(tmp_path / "more/slim.pth").meta["config"]["model"]["backbone"]
    assert stored["removed_attention"] == sorted(selected.removed + more.removed)


def test_analysis_compares_before_and_after(selected, diluted, tmp_path):
    analyze_layers(selected.config, diluted.work_dir / "slim.pth", work_dir=tmp_path)
    report = json.loads((tmp_path / "analysis.json").read_text())
    for name, removed in ("before", []), ("after", sorted(selected.removed)):
        gaps = [i for i, block in enumerate(report[name]) if block["attention_entropy"] is None]
        assert gaps == removed
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["entropy.png", "spectrum.png"]


SMALL_SWIN = dict(embed_dims=24, depths=(1, 1, 2, 1), num_heads=(1, 1, 1, 1))
SMALL_VIT = dict(arch=VIT, out_type="featmap", out_indices=(0, 1, 2, 3))
DENSE_MODELS = {
    "detection": dict(
        backbone=dict(type="shiftvit_mm.SwinTransformer", arch=SMALL_SWIN),
    ),
    "segmentation": dict(
        backbone=dict(type="shiftvit_mm.VisionTransformer", **SMALL_VIT),
        decode_head=dict(in_channels=[16] * 4),
        auxiliary_head=dict(in_channels=16),
    ),
}


@pytest.mark.parametrize("task", DENSE_MODELS)
def test_detectors_and_segmentors_lose_layers_too(task, shapes, quick_config, tmp_path):
    cfg = load_config(quick_config(task))
    cfg.model.backbone = dict(out_indices=(0, 1, 2, 3))
    cfg.merge_from_dict(dict(model=DENSE_MODELS[task]))
    run = dict(data=shapes(task), iters=1, batch_size=2, amp=False)
    shiftvit_mm.train(cfg, work_dir=tmp_path / "whole", **run)
    picked = select_layers(
        cfg, tmp_path / "whole/last.pth", data=shapes(task), count=1, images=2, work_dir=tmp_path
    )
    shiftvit_mm.train(picked.config, work_dir=tmp_path / "slim", **run)
    slim = read_checkpoint(tmp_path / "slim/slim.pth")
    assert slim.meta["config"]["model"]["backbone"]["removed_attention"] == picked.removed
    assert (
        slim.meta["dataset_meta"]
        == read_checkpoint(tmp_path / "slim/last.pth").meta["dataset_meta"]
    )


def test_two_processes_dilute_to_zero_and_write_the_slim_model(selected, diluted, tmp_path):
    launch = [
        "torch.distributed.run",
        "--standalone",
        "--nproc-per-node=2",
        "--local-addr=127.0.0.1",
    ]
    train = ["shiftvit_mm", "train", selected.config, "--work-dir", tmp_path, "--launcher=pytorch"]
    command = [sys.executable, "-m", *launch, "-m", *train, "--iters=4", "--batch-size=4"]
    environment = os.environ | {"PYTHONPATH": str(Path(shiftvit_mm.__file__).parents[1])}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    shared, alone = (read_checkpoint(p / "slim.pth") for p in (tmp_path, diluted.work_dir))
    assert shared.tensors.keys() == alone.tensors.keys()
    assert scales(tmp_path / "last.pth") == [2, 0]


def test_the_benchmark_scores_as_test_does(diluted, shapes):
    slim, data = diluted.work_dir / "slim.py", shapes("classification")
    report = benchmark_removal(slim, data=data, merge=[0, 4], dtypes=["fp32"])
    peer, whole, plain, merging = report.rows
    assert (whole["model"], whole["top1"]) == ("ours, whole", None)
    assert (peer["top1"], peer["speedup"]) == (None, 1)
    assert plain["top1"] == pytest.approx(diluted.metrics["accuracy/top1"])
    assert merging["model"] == "ours, 2 removed, r=4"


def test_largest_batch_counts_weights_and_the_peak_of_live_tensors():
    layers = torch.nn.Sequential(
        *(torch.nn.Linear(*s, bias=False) for s in [(10, 100), (100, 30), (30, 5)])
    )
    weights, per_image = 4 * (1000 + 3000 + 150), 4 * (10 + 100 + 30)
    for budget, batch in (weights + 50 * per_image, 50), (weights + 50 * per_image - 1, 49), (1, 0):
        assert largest_batch(layers, layers, torch.ones(1, 1, 10), budget) == batch


def test_a_slim_model_exports(diluted, tmp_path):
    pytest.importorskip("onnxruntime")
    out = tmp_path / "slim.onnx"
    assert not main(["export", str(diluted.work_dir / "slim.pth"), "--out", str(out)])
    assert out.is_file()
