"""Match a batch's anchors or proposals to its objects, as mmdet's `MaxIoUAssigner` does."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..dispatch import takes_kernel
from ..kernels.guard import assert_same, guard
from . import overlaps
from .random_boxes import random_boxes

_CHUNK_VALUES = 2**18  # Overlaps at a time: they stay in a CPU's cache.
_MIN_UNION = 1e-6


class Matches(NamedTuple):
    """Each is (N, A)."""

    iou: Tensor  # The highest with any object, or 0 in an image that has none.
    # The last object whose best box this is, or else the first with that IoU.
    index: Tensor  # type: ignore[assignment]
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
    index = valid.new_zeros(valid.shape, dtype=torch.long)
    matches = Matches(boxes.new_zeros(valid.shape), index, valid.new_zeros(valid.shape))
    for image, count in enumerate(objects_valid.sum(1).tolist()):
        if count and valid.shape[1]:
            out = Matches(*(each[image] for each in matches))
            _match_image(boxes[image], valid[image], objects[image, :count], min_best_iou, out)
    return matches


def _match_image(
    boxes: Tensor, valid: Tensor, objects: Tensor, min_best_iou: float | None, out: Matches
) -> None:
    corners = torch.stack(boxes.unbind(1))
    areas = overlaps.area(corners)
    is_real = valid & (areas.abs() < torch.inf)
    left_out = (~is_real).nonzero()[:, 0]
    corners[:, left_out], areas[left_out] = 0, 0
    step = max(_CHUNK_VALUES // len(boxes), 1)
    for first in range(0, len(objects), step):
        some = objects[first : first + step].T[..., None]
        ious = overlaps.iou(some, corners, overlaps.area(some) + areas, _MIN_UNION)
        highest = ious.amax(0)
        raised = ((highest > out.iou) & ~out.is_best).nonzero()[:, 0]
        out.index[raised] = ious[:, raised].max(0).indices + first
        torch.maximum(out.iou, highest, out=out.iou)
        if min_best_iou is not None:
            best = ious.amax(1, keepdim=True)
            best.masked_fill_(best < min_best_iou, torch.inf)
            owner, box = ((ious == best) & is_real).nonzero(as_tuple=True)
            out.index.scatter_reduce_(0, box, owner + first, "amax", include_self=False)
            out.is_best[box] = True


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
