"""Whole detectors against the same weights in mmdet's own neck and heads."""

import copy
import sys

import numpy as np
import pytest
import torch
from head_checks import assert_near, losses_and_gradients, with_stock_twin
from mmcv.cnn import ConvModule
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks, PolygonMasks, encode_mask_results
from mmengine.structures import InstanceData

from shiftvit_mm.compat.mmcv_ops import has_compiled_extension
from shiftvit_mm.errors import UserError
from shiftvit_mm.models import head_layers
from shiftvit_mm.models.detection import use_rle_masks

HEIGHT, WIDTH = 96, 160
BOXES = [[[8, 10, 50, 60], [20, 4, 156, 92], [100, 0, 130, 25]], [[0, 40, 70, 96]]]
ARCH = dict(embed_dims=12, depths=(1, 1, 1, 1), mlp_ratio=1, shift_div=12)
SMALL = {
    "model.backbone": dict(
        _delete_=True, type="shiftvit_mm.ShiftViT", arch=ARCH, out_indices=(0, 1, 2, 3)
    ),
    "model.neck.in_channels": [12, 24, 48, 96],
    "model.neck.out_channels": 8,
    "model.rpn_head.in_channels": 8,
    "model.rpn_head.feat_channels": 8,
    "model.roi_head.bbox_roi_extractor.out_channels": 8,
    "model.roi_head.bbox_roi_extractor.finest_scale": 16,
    "model.roi_head.mask_roi_extractor.out_channels": 8,
    "model.roi_head.mask_head.in_channels": 8,
    "model.roi_head.mask_head.conv_out_channels": 8,
    "model.train_cfg.rpn_proposal": dict(nms_pre=50, max_per_img=30),
    "model.test_cfg.rpn": dict(nms_pre=50, max_per_img=30),
    "model.test_cfg.rcnn": dict(score_thr=0, max_per_img=8),
}
BOX_HEAD = dict(in_channels=8, conv_out_channels=8, fc_out_channels=16)
MASK_RCNN = "mask_rcnn_shift_t_coco", SMALL | {"model.roi_head.bbox_head": BOX_HEAD}
CASCADE = (
    "cascade_mask_rcnn_shift_t_coco",
    SMALL | {f"model.roi_head.bbox_head.{stage}": BOX_HEAD for stage in range(3)},
)


def varied(**options):
    changes = {f"model.{key.replace('__', '.')}": value for key, value in options.items()}
    return MASK_RCNN[0], MASK_RCNN[1] | changes


def twins(config, options):
    ours, stock = with_stock_twin(config, copy.deepcopy(options))
    # At initialisation all scores are nearly equal, and rounding would decide their order.
    with torch.no_grad():
        for name, tensor in ours.named_parameters():
            tensor *= 20 if "rpn_cls" in name or "fc_cls" in name else 1
            tensor += 0.1 * torch.randn_like(tensor) if name.endswith("bias") else 0
    stock.load_state_dict(ours.state_dict())
    # Batch norm centres millions of values on ReLU's kink. If rounding tips a single one over it,
    # the gradients differ by 1e-2, in either implementation.
    for module in (*ours.modules(), *stock.modules()):
        if isinstance(module, ConvModule) and module.with_norm:
            module.activate = torch.nn.GELU()
    return ours, stock


@pytest.fixture(scope="module", params=[MASK_RCNN, CASCADE], ids=["mask_rcnn", "cascade"])
def models(request):
    return twins(*request.param)


def batch(boxes_by_image=BOXES, polygons=False):
    samples = []
    for boxes in boxes_by_image:
        size = HEIGHT, WIDTH
        meta = dict(img_shape=size, pad_shape=size, ori_shape=(144, 200), scale_factor=(0.8, 2 / 3))
        triangles = [[np.array([x1, y1, x2, y1, x1, y2], float)] for x1, y1, x2, y2 in boxes]
        masks = PolygonMasks(triangles, *size)
        truth = InstanceData(
            bboxes=torch.tensor(boxes).float().view(-1, 4),
            labels=torch.arange(len(boxes)) * 7 + 2,
            masks=masks if polygons else BitmapMasks(masks.to_ndarray(), *size),
        )
        samples.append(DetDataSample(metainfo=meta, gt_instances=truth))
    generator = torch.Generator().manual_seed(0)
    return torch.randn(len(samples), 3, HEIGHT, WIDTH, generator=generator), samples


@torch.no_grad()
def predict(model, rescale=True):
    return [sample.pred_instances for sample in model.eval().predict(*batch(), rescale=rescale)]


def assert_same_training(ours, stock, data):
    stock.load_state_dict(ours.state_dict())
    losses, gradients = losses_and_gradients(ours, *data)
    expected_losses, expected_gradients = losses_and_gradients(stock, *data)
    assert_near(losses, expected_losses)
    assert_near(gradients, expected_gradients, 1e-4)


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


@pytest.mark.parametrize("boxes", [BOXES, [BOXES[0], []], [[], []]], ids=["all", "one", "none"])
def test_losses_and_gradients_are_mmdets(models, boxes):
    assert_same_training(*models, batch(boxes))


@pytest.mark.parametrize("rescale", [True, False])
def test_predictions_are_mmdets(models, rescale):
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
    ],
    ids=["boxes_only", "fast_options", "stock_options", "stock_mask_head"],
)
def test_mmdets_options_keep_their_meaning(variant):
    config, options = variant
    removed = tuple(f"{key}." for key, value in options.items() if value is None)
    ours, stock = twins(config, {k: v for k, v in options.items() if not k.startswith(removed)})
    assert_same_predictions(ours, stock)
    assert_same_training(ours, stock, batch())


def test_training_repeats_bit_for_bit(models):
    first, second = (losses_and_gradients(models[0], *batch())[1] for _ in range(2))
    assert all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_trains_and_keeps_boxes_in_float32(models, dtype):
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
    losses_and_gradients(models[0], *batch())
    assert set(layouts) == {True}
