"""Greedy non-maximum suppression of many independent problems at once."""

from typing import Any

import torch
from torch import Tensor


def nms(boxes: Tensor, valid: Tensor, iou_threshold: float, limit: int | None = None) -> Tensor:
    """Return which boxes are kept, as (P, K) booleans: those that torchvision's NMS keeps.

    Args:
        boxes: (P, K, 4), float32: x1, y1, x2, y2. Each problem is sorted by falling score.
        valid: (P, K), bool. The other boxes may hold anything, and are never kept.
        iou_threshold: A kept box suppresses the later ones whose IoU with it is higher.
        limit: After this many kept boxes, a problem's other valid boxes may come out either way.
    """
    suppress = _nms_op if boxes.is_meta else plain_nms
    return suppress(boxes.detach(), valid, iou_threshold, limit)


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
def _nms_op(boxes: Tensor, valid: Tensor, iou_threshold: float, limit: int | None) -> Tensor:
    raise NotImplementedError("Only meta tensors come here.")


@_nms_op.register_fake
def _keep_shape(boxes: Tensor, valid: Tensor, *rest: Any) -> Tensor:
    return valid.new_empty(valid.shape)
