"""Whole detectors against the same weights in mmdet's own neck and heads."""

import sys

import numpy as np
import pytest
import torch
from detector_twins import (
    BOX_HEAD,
    BOXES,
    CASCADE,
    HEIGHT,
    MASK_RCNN,
    SMALL,
    WIDTH,
    labelled,
    loaded,
    twins,
    varied,
)
from head_checks import assert_near, losses_and_gradients
from mmdet.structures.mask import encode_mask_results
from mmengine.dataset import pseudo_collate

from shiftvit_mm.benchmark.check_gpu.detectors import fixed_sampling
from shiftvit_mm.compat.mmcv_ops import has_compiled_extension
from shiftvit_mm.errors import UserError
from shiftvit_mm.models import head_layers
from shiftvit_mm.models.detection import use_rle_masks
from shiftvit_mm.models.detection.padded import GroundTruth
from shiftvit_mm.ops.detection import rows
from shiftvit_mm.utils.config import as_list


@pytest.fixture(scope="module", params=[MASK_RCNN, CASCADE], ids=["mask_rcnn", "cascade"])
def models(request):
    return twins(*request.param)


@pytest.fixture(autouse=True)
def no_random_draws():
    with fixed_sampling():
        yield


@pytest.fixture(params=["as_on_a_cpu", "as_on_a_gpu"])
def either_device(request, monkeypatch):
    """On a GPU, the padding goes through the heads too."""
    if request.param == "as_on_a_gpu":
        monkeypatch.setattr(rows, "skips_padding", lambda valid: False)


def batch(boxes_by_image=BOXES, **options):
    samples = [labelled(boxes, **options) for boxes in boxes_by_image]
    generator = torch.Generator().manual_seed(0)
    return torch.randn(len(samples), 3, HEIGHT, WIDTH, generator=generator), samples


def scattered(count):
    draws = np.random.default_rng(0).integers([0, 0, 4, 4], [120, 56, 40, 40], (count, 4))
    return np.concatenate([draws[:, :2], draws[:, :2] + draws[:, 2:]], axis=1).tolist()


@torch.no_grad()
def predict(model, rescale=True):
    return [sample.pred_instances for sample in model.eval().predict(*batch(), rescale=rescale)]


def assert_same_training(ours, stock, data, stock_data=None):
    stock.load_state_dict(ours.state_dict())
    losses, gradients = losses_and_gradients(ours, *data)
    expected_losses, expected_gradients = losses_and_gradients(stock, *(stock_data or data))
    assert_near(ours.parse_losses(losses)[1], stock.parse_losses(expected_losses)[1])
    assert_near(gradients, expected_gradients, 1e-4)
    assert_near(dict(ours.named_buffers()), dict(stock.named_buffers()))


def assert_same_predictions(ours, stock, rescale=True):
    stock.load_state_dict(ours.state_dict())
    for found, expected in zip(predict(ours, rescale), predict(stock, rescale), strict=True):
        assert len(found) == 8
        assert sorted(found.keys()) == sorted(expected.keys())
        assert torch.equal(found.labels, expected.labels)
        assert_near([found.bboxes, found.scores], [expected.bboxes, expected.scores])
        if "masks" in expected:
            assert found.masks.dtype == torch.bool
            assert (found.masks != expected.masks).sum() <= 1e-3 * expected.masks.sum()
            assert expected.masks.any()


@pytest.mark.parametrize(
    "boxes",
    [BOXES, [BOXES[1], []], [[], []], [scattered(500), BOXES[1]]],
    ids=["some", "one", "none", "500"],
)
def test_losses_and_gradients_are_mmdets(models, either_device, boxes, monkeypatch):
    # Fewer RoIs than candidates. With more values, rounding tips one over the mask head's ReLU.
    for model in models:
        for sampler in as_list(model.roi_head.bbox_sampler):
            monkeypatch.setattr(sampler, "num", 24)
    assert_same_training(*models, batch(boxes, crowds=[[0, 0, 90, 70]]))


def test_a_batch_padded_by_the_workers_trains_as_mmdets_own(models, either_device):
    ours, stock = models
    samples = [labelled(BOXES[0], (93, 157)), labelled([[3, 5, 61, 110]], (110, 61))]
    padded = ours.data_preprocessor(ours.data_preprocessor.collate(loaded(samples)), True)
    expected = stock.data_preprocessor(pseudo_collate(loaded(samples)), True)
    assert isinstance(padded["data_samples"], GroundTruth)
    assert torch.equal(padded["inputs"], expected["inputs"])
    assert_same_training(ours, stock, tuple(padded.values()), tuple(expected.values()))


@pytest.mark.parametrize("rescale", [True, False])
def test_predictions_are_mmdets(models, either_device, rescale):
    assert_same_predictions(*models, rescale)


def test_rois_in_small_chunks_give_the_same(models, monkeypatch):
    monkeypatch.setattr(head_layers, "_CHUNK_ELEMENTS", 10_000)
    assert_same_predictions(*models)
    assert_same_training(*models, batch())


def test_polygon_targets_are_mmdets(models):
    assert_same_training(*models, batch(polygons=True))


@pytest.mark.parametrize(
    "variant",
    [
        varied(roi_head__mask_head=None, roi_head__mask_roi_extractor=None),
        varied(
            rpn_head__loss_cls__use_sigmoid=False,
            rpn_head__reg_decoded_bbox=True,
            roi_head__mask_head__class_agnostic=True,
            train_cfg__rcnn__soft_mask_target=True,
            backbone=dict(SMALL["model.backbone"], with_cp=True),
        ),
        varied(
            rpn_head__num_convs=2,
            roi_head__mask_head__upsample_cfg=dict(type="bilinear", scale_factor=2),
            roi_head__bbox_roi_extractor__roi_layer__sampling_ratio=2,
        ),
        varied(roi_head__mask_head__type="FCNMaskHead"),
        varied(
            rpn_head__loss_bbox=dict(type="SmoothL1Loss", beta=0.2, loss_weight=2.0),
            roi_head__bbox_head=dict(BOX_HEAD, reg_class_agnostic=True),
            roi_head__mask_head__norm_cfg=dict(type="BN", momentum=None),
            roi_head__mask_head__loss_mask__loss_weight=3.0,
            train_cfg__rpn=dict(allowed_border=8, pos_weight=2.0, sampler=dict(neg_pos_ub=3)),
            train_cfg__rcnn=dict(pos_weight=0.5, sampler=dict(num=12, add_gt_as_proposals=False)),
            train_cfg__rcnn__assigner__min_pos_iou=0.05,
            train_cfg__rpn_proposal__min_bbox_size=6,
        ),
        varied(train_cfg__rpn__assigner__ignore_iof_thr=0.5),
        varied(
            train_cfg__rcnn__sampler__type="OHEMSampler",
            test_cfg__rcnn__nms=dict(type="nms", iou_threshold=0.3, class_agnostic=True),
        ),
        varied(type="MaskRCNN", rpn_head__type="RPNHead"),
    ],
    ids=[
        *("boxes_only", "fast_options", "stock_options", "stock_mask_head", "weights_and_limits"),
        *("ignored_crowds", "other_sampler", "stock_rpn"),
    ],
)
def test_mmdets_options_keep_their_meaning(variant, monkeypatch):
    monkeypatch.setattr(rows, "skips_padding", lambda valid: False)
    config, options = variant
    removed = tuple(f"{key}." for key, value in options.items() if value is None)
    ours, stock = twins(config, {k: v for k, v in options.items() if not k.startswith(removed)})
    assert_same_predictions(ours, stock)
    assert_same_training(ours, stock, batch(crowds=[[0, 0, 90, 70]]))


def test_training_repeats_bit_for_bit(models):
    first, second = (losses_and_gradients(models[0], *batch())[1] for _ in range(2))
    assert all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_trains_and_keeps_boxes_in_float32(models, either_device, dtype):
    model = models[0]
    exact = model.parse_losses(losses_and_gradients(model, *batch())[0])[1]
    losses, gradients = losses_and_gradients(model, *batch(), dtype)
    assert_near(model.parse_losses(losses)[1]["loss_rpn_cls"], exact["loss_rpn_cls"], 0.02)
    assert all(gradient.isfinite().all() for gradient in gradients.values())
    with torch.autocast("cpu", dtype):
        found = predict(model)[0]
    assert found.bboxes.dtype == found.scores.dtype == torch.float32


def test_rle_masks_encode_the_bitmaps(models, monkeypatch):
    model = models[0]
    expected = [encode_mask_results(found.masks.numpy()) for found in predict(model)]
    monkeypatch.setattr(model.roi_head, "test_cfg", model.roi_head.test_cfg)
    use_rle_masks(model)
    assert [found.masks for found in predict(model)] == expected
    model.roi_head.test_cfg.score_thr = 1.0
    assert [found.masks for found in predict(model)] == [[], []]
    model.roi_head.test_cfg.mask_format = "png"
    with pytest.raises(UserError, match="mask_format is 'png'"):
        predict(model)


def test_diverged_boxes_do_not_crash_the_pooling(models):
    extractor = next(m for m in models[0].modules() if hasattr(m, "map_roi_levels"))
    maps = [torch.ones(1, 8, 32 >> level, 32 >> level) for level in range(4)]
    rois = torch.tensor([[0, torch.nan, 0, 9, torch.inf], [0, 9, 0, 3, 5], [0, 8, 8, 24, 24]])
    assert_near(extractor(maps, rois).mean((1, 2, 3)), torch.tensor([0.0, 0, 1]))


@pytest.mark.skipif(has_compiled_extension(), reason="the parity tests show this directly")
def test_mmcvs_kernel_gets_contiguous_tensors_since_it_ignores_strides(models, monkeypatch):
    extension, layouts = sys.modules["mmcv._ext"], []
    forward = extension.roi_align_forward

    def watched(*tensors, **options):
        layouts.extend(tensor.is_contiguous() for tensor in tensors)
        forward(*tensors, **options)

    monkeypatch.setattr(extension, "roi_align_forward", watched)
    for layer in models[0].modules():
        if hasattr(layer, "sampling_ratio"):
            monkeypatch.setattr(layer, "sampling_ratio", 2)
    losses_and_gradients(models[0], *batch())
    assert set(layouts) == {True}
