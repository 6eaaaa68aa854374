"""Greedy non-maximum suppression of many independent problems at once."""

from typing import Any

import torch
from torch import Tensor

from ..dispatch import takes_kernel
from ..kernels.guard import assert_same, guard
from .random_boxes import random_boxes


def nms(boxes: Tensor, valid: Tensor, iou_threshold: float, limit: int | None = None) -> Tensor:
    """Return which boxes are kept, as (P, K) booleans: those that torchvision's NMS keeps.

    Args:
        boxes: (P, K, 4), float32: x1, y1, x2, y2. Each problem is sorted by falling score.
        valid: (P, K), bool. The other boxes may hold anything, and are never kept.
        iou_threshold: From 0 to 1. A kept box suppresses later ones whose IoU with it is higher.
        limit: After this many kept boxes, a problem's other valid boxes may come out either way.
    """
    suppress = nms_op if takes_kernel(nms_works, boxes) else plain_nms
    return suppress(boxes.detach().float(), valid, iou_threshold, limit)


def plain_nms(boxes: Tensor, valid: Tensor, iou_threshold: float, limit: int | None) -> Tensor:
    """`nms` by torchvision, a problem at a time."""
    import torchvision

    counts = valid.sum(1).tolist()
    candidates = boxes[valid]
    scores = -torch.arange(boxes.shape[1], dtype=boxes.dtype, device=boxes.device)
    kept, start = valid.new_zeros(len(candidates)), 0
    for count in filter(None, counts):
        problem = candidates[start : start + count]
        kept[torchvision.ops.nms(problem, scores[:count], iou_threshold) + start] = True
        start += count
    return valid.new_zeros(valid.shape).masked_scatter_(valid, kept)


@torch.library.custom_op("shiftvit_mm::nms_keep", mutates_args=())
def nms_op(boxes: Tensor, valid: Tensor, iou_threshold: float, limit: int | None) -> Tensor:
    """`nms` by the Triton kernel."""
    from ..kernels import nms

    with torch.cuda.device_of(boxes):
        return nms.nms(boxes, valid, iou_threshold, limit)


@nms_op.register_fake
def _keep_shape(boxes: Tensor, valid: Tensor, *rest: Any) -> Tensor:
    return valid.new_empty(valid.shape)


@guard("The Triton kernel of NMS")
def nms_works(device: torch.device) -> None:
    valid = (torch.arange(300) % 7 > 0) & (torch.arange(300) < torch.tensor([[300], [0], [9]]))
    assert_same(nms_op, plain_nms, (random_boxes((3, 300), 99, 0), valid, 0.5, None), device)
