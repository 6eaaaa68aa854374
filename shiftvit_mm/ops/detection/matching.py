"""Match a batch's anchors or proposals to its objects, as mmdet's `MaxIoUAssigner` does."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..dispatch import takes_kernel
from ..kernels.guard import assert_same, guard
from .random_boxes import random_boxes

_CHUNK_VALUES = 2**18  # Overlaps at a time: they stay in a CPU's cache.
_MIN_UNION = 1e-6


class Matches(NamedTuple):
    """Each is (N, A)."""

    iou: Tensor  # The highest with any object, or 0 in an image that has none.
    index: Tensor  # The last object whose best box this is, or else the first with that IoU.
    is_best: Tensor


def match_boxes(
    boxes: Tensor, valid: Tensor, objects: Tensor, objects_valid: Tensor, min_best_iou: float | None
) -> Matches:
    """Find each box's object. The IoUs are those of mmdet's `bbox_overlaps`, bit for bit.

    Args:
        boxes: (N, A, 4), float32: x1, y1, x2, y2. May be an expanded view.
        valid: (N, A), bool. The other boxes, and any whose area is not finite, match nothing.
        objects: (N, G, 4), float32, with G of 1 or more.
        objects_valid: (N, G), bool, with the valid ones first.
        min_best_iou: An object also takes the boxes that overlap it most, if their IoU is at
            least this. None turns that rule off.
    """
    boxes, objects = boxes.detach().float(), objects.detach().float()
    fused = takes_kernel(matching_works, boxes, min_best_iou is not None)
    match = match_op if fused else plain_match_boxes
    return Matches(*match(boxes, valid, objects, objects_valid, min_best_iou))


def plain_match_boxes(
    boxes: Tensor, valid: Tensor, objects: Tensor, objects_valid: Tensor, min_best_iou: float | None
) -> tuple[Tensor, Tensor, Tensor]:
    """`match_boxes` in plain PyTorch, an image and a few objects at a time."""
    iou = boxes.new_zeros(valid.shape)
    index = valid.new_zeros(valid.shape, dtype=torch.long)
    best_of = torch.full_like(index, -1)
    step = max(_CHUNK_VALUES // max(valid.shape[1], 1), 1)
    for image, count in enumerate(objects_valid.sum(1).tolist() if valid.numel() else []):
        corners = boxes[image].T.clone(memory_format=torch.contiguous_format)
        is_real = valid[image] & _area(corners).isfinite()
        areas = _area(corners.masked_fill_(~is_real, 0))
        for first in range(0, count, step):
            some = objects[image, first : min(first + step, count)]
            overlaps = _overlaps(some.T[..., None], corners, areas)
            highest = overlaps.amax(0)
            raised = (highest > iou[image]).nonzero()[:, 0]
            iou[image, raised] = highest[raised]
            index[image, raised] = overlaps[:, raised].max(0).indices + first
            if min_best_iou is not None:
                best = overlaps.amax(1, keepdim=True)
                best.masked_fill_(best < min_best_iou, torch.inf)
                owner, box = ((overlaps == best) & is_real).nonzero(as_tuple=True)
                best_of[image].scatter_reduce_(0, box, owner + first, "amax")
    is_best = best_of >= 0
    return iou, best_of.where(is_best, index), is_best


def _area(corners: Tensor) -> Tensor:
    return (corners[2] - corners[0]) * (corners[3] - corners[1])


def _overlaps(objects: Tensor, boxes: Tensor, box_areas: Tensor) -> Tensor:
    """The IoUs of (4, G, 1) and (4, A) corners. Unlike mmdet's, each step is vectorised."""
    width, height = (
        objects[i + 2].minimum(boxes[i + 2]).sub_(objects[i].maximum(boxes[i])).clamp_(min=0)
        for i in (0, 1)
    )
    shared = width.mul_(height)
    return shared.div_((_area(objects) + box_areas).sub_(shared).clamp_(min=_MIN_UNION))


@torch.library.custom_op("shiftvit_mm::match_boxes", mutates_args=())
def match_op(
    boxes: Tensor, valid: Tensor, objects: Tensor, objects_valid: Tensor, min_best_iou: float | None
) -> tuple[Tensor, Tensor, Tensor]:
    """`match_boxes` by the Triton kernels."""
    from ..kernels import matching

    with torch.cuda.device_of(boxes):
        return matching.match_boxes(boxes, valid, objects, objects_valid, min_best_iou, _MIN_UNION)


@match_op.register_fake
def _match_shapes(boxes: Tensor, valid: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    dtypes = boxes.dtype, torch.long, torch.bool
    return tuple(valid.new_empty(valid.shape, dtype=dtype) for dtype in dtypes)


@guard("The Triton kernels of box matching")
def matching_works(device: torch.device, takes_best: bool) -> None:
    valid = torch.arange(1400).view(2, 700) % 7 > 0
    objects_valid = torch.arange(6) < torch.tensor([[6], [2]])
    inputs = random_boxes((2, 700), 99, 0), valid, random_boxes((2, 6), 99, 1), objects_valid
    assert_same(match_op, plain_match_boxes, (*inputs, 0.3 if takes_best else None), device)
