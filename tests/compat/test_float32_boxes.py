"""Stock detectors whose output layers ignore the features: any error is the boxes' own rounding."""

import copy
import re

import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine import Config
from mmengine.registry import MODELS
from mmengine.structures import InstanceData
from torch import nn

from shiftvit_mm.models.build import build_model

SIZE, WIDTH = (32, 1344), 32
CONFIGS = {
    "faster_rcnn": "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
    "cascade": "cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py",
    "retinanet": "retinanet/retinanet_r50_fpn_1x_coco.py",
    "fcos": "fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py",
    "gfl": "gfl/gfl_r50_fpn_1x_coco.py",
    "detr": "detr/detr_r50_8xb2-150e_coco.py",
    "deformable_detr": "deformable_detr/deformable-detr_r50_16xb2-50e_coco.py",
}
SMALL = dict(num_classes=20, num_queries=3, num_layers=1, stacked_convs=1, num=32, num_feats=16)
SMALL |= dict(score_thr=0, nms_pre=9999, max_per_img=9999)
OUTPUT_LAYERS = r"(cls|reg|centerness|cls_branches\.\d|reg_branches\.\d\.4|reference_points_fc)$"


def shrink(cfg):
    for key, value in cfg.items():
        if key in SMALL:
            cfg[key] = SMALL[key]
        elif key.endswith(("channels", "dims")):
            cfg[key] = [WIDTH] * len(value) if isinstance(value, list) else WIDTH
        for part in value if isinstance(value, list) else [value]:
            if isinstance(part, dict):
                shrink(part)


def build(family, tmp_path):
    (tmp_path / "base.py").write_text(f"_base_ = 'mmdet::{CONFIGS[family]}'")
    cfg = Config.fromfile(tmp_path / "base.py")
    shrink(cfg.model)
    cfg.model.backbone = dict(
        type="ResNetV1d",
        depth=18,
        stem_channels=8,
        base_channels=4,
        out_indices=cfg.model.backbone.out_indices,
    )
    cfg.model.neck.in_channels = [4 << i for i in cfg.model.backbone.out_indices]
    if "detr" in family:
        cfg.model.bbox_head.embed_dims = WIDTH
        cfg.model.test_cfg.max_per_img = 3
    elif "roi_head" in cfg.model:
        cfg.model.rpn_head.anchor_generator.update(strides=[64] * 5, scales=[1], ratios=[1])
        cfg.model.rpn_head.anchor_generator.base_sizes = [33] * 5
        cfg.model.train_cfg.rpn.allowed_border = -1
    torch.manual_seed(0)
    model = build_model(cfg)
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear | nn.Conv2d) and re.search(OUTPUT_LAYERS, name):
            nn.init.zeros_(layer.weight)
            # Each bias is exact in bfloat16.
            layer.bias.data = torch.arange(len(layer.bias)) % 5 / 16
            if "detr" in family and "cls" not in name:
                # The centre is near 1300, and the box is narrow.
                logits = torch.tensor([3.375, 0, -4, 0])[: len(layer.bias)]
                layer.bias.data = logits * (name != "reference_points_fc")
    return model


def run(model, mode, dtype):
    shapes = dict.fromkeys(("img_shape", "ori_shape", "pad_shape", "batch_input_shape"), SIZE)
    sample = DetDataSample(metainfo=dict(shapes, scale_factor=(1.0, 1.0)))
    box = torch.tensor([[1267.3, 1.2, 1301.7, 30.6]])
    sample.gt_instances = InstanceData(bboxes=box, labels=torch.tensor([0]))
    torch.manual_seed(0)
    images = torch.randn(1, 3, *SIZE)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, dtype == torch.bfloat16):
        return model.train(mode == "loss")(images, [sample], mode=mode)


@pytest.mark.parametrize("family", CONFIGS)
def test_boxes_and_losses_near_1300_are_those_of_float32(family, tmp_path):
    model = build(family, tmp_path)
    types = torch.float32, torch.bfloat16

    expected, boxes = (run(model, "predict", dtype)[0].pred_instances.bboxes for dtype in types)
    assert ((expected[:, 2] - 1300).abs() < 44).any()
    torch.testing.assert_close(boxes, expected, atol=1e-3, rtol=0)

    expected, losses = (run(model, "loss", dtype) for dtype in types)
    torch.testing.assert_close(losses, expected)


def test_a_loss_that_is_called_with_16_bit_boxes_does_not_overflow_their_areas():
    loss = MODELS.build(dict(type="mmdet.DIoULoss"))
    boxes = torch.tensor([[0, 0, 1000, 800], [0, 0, 1300, 800.0]])
    with torch.autocast("cpu", torch.float16):
        assert torch.equal(loss(*boxes.half().split(1)), loss(*boxes.split(1)))


def test_a_copy_runs_its_own_layers_and_its_towers_stay_in_16_bits(tmp_path):
    model = copy.deepcopy(build("fcos", tmp_path))
    head, seen = model.bbox_head, {}
    for name, layer in dict(tower=head.reg_convs[0].conv, boxes=head.conv_reg).items():
        layer.register_forward_hook(lambda _, x, y, name=name: seen.update({name: y.dtype}))

    run(model, "predict", torch.bfloat16)

    assert seen == dict(tower=torch.bfloat16, boxes=torch.float32)
