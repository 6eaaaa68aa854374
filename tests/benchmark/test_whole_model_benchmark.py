"""The whole-model benchmarks give each side the same work, and account for all of the time."""

import pytest
import torch
from bundled_configs import bundled_config

from shiftvit_mm.benchmark.model_steps import ModelStep
from shiftvit_mm.benchmark.on_data import benchmark_on_data
from shiftvit_mm.benchmark.stock import with_stock_heads, with_stock_swin_t
from shiftvit_mm.benchmark.whole_models import FAMILIES, benchmark_whole_models
from shiftvit_mm.cli import main


def test_random_detectors_find_the_same_hundred_boxes():
    cfg = bundled_config("quick/mask_rcnn", {"model.test_cfg.rpn.max_per_img": 300})
    ours, stock = (
        ModelStep(config, (1, 192, 256), None, False, config is not cfg)
        for config in (cfg, with_stock_heads(cfg))
    )
    for step in ours, stock:
        step.timer.start("input")
    found, expected = ours.run()[0].pred_instances, stock.run()[0].pred_instances
    assert len(found.masks) == len(expected.masks) == 100
    torch.testing.assert_close(found.bboxes, expected.bboxes)


@pytest.mark.parametrize("stock", [False, True])
@pytest.mark.parametrize("task", ["detection", "segmentation", "classification"])
def test_a_step_is_split_into_its_parts(quick_config, task, stock):
    cfg = bundled_config(quick_config(task))
    step = ModelStep(with_stock_heads(cfg) if stock else cfg, (2, 64, 64), None, True, stock)
    order, switch = [], step.timer.switch
    step.timer.switch = lambda part: order.append(part) or switch(part)
    step.time()
    assert step.parts()[0].keys() >= {"input", "backbone", "heads", "optimizer"}
    assert order[0] == order[-3] == "backbone"  # Forward first, and backward last.


@pytest.mark.parametrize("family", FAMILIES)
def test_the_peer_has_none_of_our_classes(family):
    peer = with_stock_swin_t(bundled_config(FAMILIES[family].config.format("swin_t")))
    assert peer.model.backbone.type == "SwinTransformer"
    assert "shiftvit_mm" not in f"{peer.model} {peer.optim_wrapper}"


def test_whole_models_are_reported_against_the_peer():
    report = benchmark_whole_models(
        ["classifier"], shapes=["1x64x64"], models=["shift_t", "stock"], rounds=1, warmups=0
    )
    ours, stock = report.rows
    assert ours["speedup"] == pytest.approx(stock["ms"] / ours["ms"])
    parts = (ours[f"{part}_ms"] for part in ("input", "backbone", "neck", "heads"))
    assert sum(parts) == pytest.approx(ours["ms"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--whole yolo", "Choose from mask_rcnn, cascade"),
        ("--whole upernet --compile", "--compile does not apply to --whole"),
        ("--data photos", "Give --config"),
        ("--config quick/upernet --rounds 0", "at least 1 round"),
    ],
)
def test_mistaken_flags_are_refused(options, message, tmp_path, capsys):
    assert main(["benchmark", *options.split(), "--out", str(tmp_path)]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("task", ["detection", "segmentation", "classification"])
def test_waiting_and_scoring_are_measured_on_a_dataset(quick_config, shapes, task):
    options = {"train_dataloader.batch_size": 2}
    report = benchmark_on_data(quick_config(task), shapes(task), rounds=1, cfg_options=options)
    training, evaluation = report.rows
    assert (training["images"], evaluation["images"]) == (2, 5)
    assert 0 < training["waiting_share"] < 1
    assert 0 < evaluation["metric_share"] < 1
    assert "metric_share" not in training
