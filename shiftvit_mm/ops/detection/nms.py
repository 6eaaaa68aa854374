"""Greedy non-maximum suppression of many independent problems at once."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..dispatch import takes_kernel
from ..kernels.guard import assert_same, guard
from . import overlaps
from .random_boxes import random_boxes

_FEW_BOXES = 48  # A call of torchvision's NMS costs more than the pairs of so few.
_PROBLEMS_AT_ONCE = 256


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
    """`nms` in plain PyTorch. Short problems go together, and the others to torchvision in turn."""
    import torchvision

    threshold, counts = _round_down(iou_threshold), valid.sum(1)
    keep = valid.new_zeros(valid.shape)
    all_short = ((counts > 0) & (counts <= _FEW_BOXES)).nonzero()[:, 0]
    for short in filter(len, all_short.split(_PROBLEMS_AT_ONCE)):
        problem, box = valid[short].nonzero(as_tuple=True)
        problem = short[problem]
        keep[problem, box] = _suppress_together(boxes[problem, box], counts[short], threshold)
    for long in (counts > _FEW_BOXES).nonzero()[:, 0].tolist():
        box = valid[long].nonzero()[:, 0]
        keep[long, box[torchvision.ops.nms(boxes[long, box], -box.float(), threshold)]] = True
    return keep


def _suppress_together(boxes: Tensor, counts: Tensor, threshold: float) -> Tensor:
    """Which boxes stay, of problems that lie end to end and have these lengths."""
    exists = torch.arange(int(counts.max()), device=boxes.device)[:, None] < counts
    corners = boxes.new_zeros(4, *exists.shape)
    corners.permute(2, 1, 0)[exists.T] = boxes
    areas = overlaps.area(corners)
    spares = ~(overlaps.iou(corners[:, :, None], corners, areas[:, None] + areas) > threshold)
    stays = exists.clone()
    for rank in range(len(stays) - 1):
        stays[rank + 1 :] &= spares[rank, rank + 1 :] | ~stays[rank]
    return stays.T[exists.T]


def _round_down(threshold: float) -> float:
    """The float32 that the same IoUs exceed. On the CPU, torchvision compares with a float64."""
    near = np.float32(threshold)
    return float(near if float(near) <= threshold else np.nextafter(near, np.float32(-np.inf)))


@torch.library.custom_op("shiftvit_mm::nms_keep", mutates_args=())
def nms_op(boxes: Tensor, valid: Tensor, iou_threshold: float, limit: int | None) -> Tensor:
    """`nms` by the Triton kernel."""
    from ..kernels import nms

    with torch.cuda.device_of(boxes):
        return nms.nms(boxes, valid, _round_down(iou_threshold), limit)


@nms_op.register_fake
def _keep_shape(boxes: Tensor, valid: Tensor, *rest: Any) -> Tensor:
    return valid.new_empty(valid.shape)


@guard("The Triton kernel of NMS")
def nms_works(device: torch.device) -> None:
    valid = (torch.arange(300) % 7 > 0) & (torch.arange(300) < torch.tensor([[300], [0], [9]]))
    assert_same(nms_op, plain_nms, (random_boxes((3, 300), 99, 0), valid, 0.5, None), device)
