"""Equal work for detectors with random weights: generated objects and proposals."""

from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ..models.head_layers import roi_stages
from ..ops.transfers import send
from .spec import Size

# A COCO photo has about this many objects, and a trained model some good proposals for each.
_OBJECTS = 8
_PROPOSALS_PER_OBJECT = 8
# The regions by which the papers count a detector's cost.
_PROPOSALS = 1000
_MASKS = 100


def _boxes(count: int, size: Size, generator: torch.Generator) -> Tensor:
    """Scales from 3% to 60% of the short side, log-uniform, and shapes from 1:2 to 2:1."""
    draws = torch.rand(count, 4, generator=generator)
    stretch = 2 ** (draws[:, :1] - 0.5)
    extents = min(size) * 0.03 * 20 ** draws[:, 1:2] * torch.cat([stretch, 1 / stretch], dim=1)
    corners = draws[:, 2:] * (torch.tensor(size[::-1]) - extents)
    return torch.cat([corners, corners + extents], dim=1)


def _objects(size: Size) -> Tensor:
    return _boxes(_OBJECTS, size, torch.Generator().manual_seed(0))


def _proposals(count: int, size: Size) -> Tensor:
    generator = torch.Generator().manual_seed(1)
    near = _objects(size).repeat(_PROPOSALS_PER_OBJECT, 1)
    extents = (near[:, 2:] - near[:, :2]).repeat(1, 2)
    near += 0.03 * extents * torch.randn(near.shape, generator=generator)
    return torch.cat([near, _boxes(count, size, generator)])[:count]


def label_image(size: Size) -> Any:
    from mmdet.structures import DetDataSample
    from mmdet.structures.mask import BitmapMasks

    boxes = _objects(size)
    masks = np.zeros((_OBJECTS, *size), np.uint8)
    for mask, (left, top, right, bottom) in zip(masks, boxes.long().tolist(), strict=True):
        mask[top:bottom, left:right] = np.tri(bottom - top, right - left)
    labels = torch.arange(_OBJECTS)
    truth = InstanceData(bboxes=boxes, labels=labels, masks=BitmapMasks(masks, *size))
    return DetDataSample(metainfo=dict(img_shape=size), gt_instances=truth)


def fix_proposals(model: Any) -> None:
    """The RPN does all its work, then fixed boxes replace its own. Each is detected as it is."""
    rpn = model.rpn_head
    predict, loss_and_predict = rpn.predict, rpn.loss_and_predict

    def fixed(x: tuple[Tensor, ...], cfg: Any) -> list[InstanceData]:
        across, down = rpn.prior_generator.strides[0]
        boxes = _proposals(cfg.max_per_img, (x[0].shape[2] * down, x[0].shape[3] * across))
        boxes = send(boxes, x[0].device)
        return [InstanceData(bboxes=boxes) for _ in range(len(x[0]))]

    def predict_fixed(x: tuple[Tensor, ...], samples: Any, rescale: bool) -> list[InstanceData]:
        predict(x, samples, rescale=rescale)
        return fixed(x, rpn.test_cfg)

    def loss_and_fixed(x: tuple[Tensor, ...], samples: Any, proposal_cfg: Any) -> tuple[Any, Any]:
        return loss_and_predict(x, samples, proposal_cfg)[0], fixed(x, proposal_cfg)

    rpn.predict, rpn.loss_and_predict = predict_fixed, loss_and_fixed
    for head in model.roi_head.modules():
        if hasattr(head, "fc_cls"):
            for tensor in (*head.fc_cls.parameters(), *head.fc_reg.parameters()):
                nn.init.zeros_(tensor)
            nn.init.constant_(head.fc_cls.bias[:1], 5)


def forward(model: Any, images: Tensor) -> None:
    """A fixed number of regions goes through every stage, whatever the weights would propose."""
    maps = model.extract_feat(images)
    model.rpn_head(maps)
    for branch, count in (("bbox", _PROPOSALS), ("mask", _MASKS)):
        for extractor, head in roi_stages(model.roi_head, branch):
            head(_pool(extractor, maps, _regions(images, count)))


def _regions(images: Tensor, per_image: int) -> Tensor:
    """Boxes from the top left corner, from a fiftieth of the image to all of it."""
    count, _, height, width = images.shape
    shares = torch.logspace(-1.7, 0, per_image).repeat(count)[:, None]
    owners = torch.arange(count).repeat_interleave(per_image)[:, None]
    return torch.cat([owners, shares * torch.tensor([0, 0, width, height])], 1).to(images.device)


def _pool(extractor: Any, maps: tuple[Tensor, ...], regions: Tensor) -> Tensor:
    if regions.is_meta:  # Choosing each region's level needs values.
        size = extractor.roi_layers[0].output_size
        return maps[0].new_empty(len(regions), extractor.out_channels, *size)
    return extractor(maps[: extractor.num_inputs], regions)
