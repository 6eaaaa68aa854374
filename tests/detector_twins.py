"""Small detectors, their twins in mmdet's own classes, and batches for both."""

import copy

import numpy as np
import torch
from head_checks import with_stock_twin
from mmcv.cnn import ConvModule
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks, PolygonMasks
from mmengine.structures import InstanceData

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


def labelled(boxes, size=(HEIGHT, WIDTH), polygons=False, crowds=()):
    """A data sample with a triangle in each box."""
    meta = dict(img_shape=size, pad_shape=size, ori_shape=(144, 200), scale_factor=(0.8, 2 / 3))
    triangles = [[np.array([x1, y1, x2, y1, x1, y2], float)] for x1, y1, x2, y2 in boxes]
    masks = PolygonMasks(triangles, *size)
    truth = InstanceData(
        bboxes=torch.tensor(boxes).float().view(-1, 4),
        labels=(torch.arange(len(boxes)) * 7 + 2) % 80,
        masks=masks if polygons else BitmapMasks(masks.to_ndarray(), *size),
    )
    ignored = InstanceData(bboxes=torch.tensor(crowds).float().view(-1, 4))
    return DetDataSample(metainfo=meta, gt_instances=truth, ignored_instances=ignored)


def loaded(samples):
    """What the dataset gives for these samples: each with an image of its size."""
    draw = torch.Generator().manual_seed(0)
    return [
        dict(
            inputs=torch.randint(256, (3, *sample.img_shape), generator=draw, dtype=torch.uint8),
            data_samples=copy.deepcopy(sample),
        )
        for sample in samples
    ]
