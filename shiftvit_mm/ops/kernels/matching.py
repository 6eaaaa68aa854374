"""Box matching. A program holds some of an image's boxes, and goes through its objects in turn.

The overlaps are never stored: the rule for an object's best boxes computes them a second time.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import boxes as box_math
from .boxes import INFINITY, UNFUSED

_BLOCK = tl.constexpr(512)
_kernel = triton.jit(
    do_not_specialize=["boxes", "valid", "objects", "objects_valid", "stride", "count", "slots"]
)


def match_boxes(
    boxes: Tensor,
    valid: Tensor,
    objects: Tensor,
    objects_valid: Tensor,
    min_best_iou: float | None,
    min_union: float,
) -> tuple[Tensor, Tensor, Tensor]:
    if boxes.stride()[1:] != (4, 1):
        boxes = boxes.contiguous()
    (images, count), slots = valid.shape, objects.shape[1]
    iou, is_best = boxes.new_empty(valid.shape), valid.new_empty(valid.shape)
    index = valid.new_empty(valid.shape, dtype=torch.long)
    best = None if min_best_iou is None else index.new_zeros((images, slots), dtype=torch.int32)
    dense = (tensor.contiguous() for tensor in (valid, objects, objects_valid))
    shared = (boxes, *dense, best, index, is_best, boxes.stride(0), count, slots)
    grid = (images * triton.cdiv(count, _BLOCK.value),)
    best_objects[grid](*shared, iou, MIN_UNION=min_union, **UNFUSED)
    if min_best_iou is not None:
        best_boxes[grid](*shared, float(min_best_iou), MIN_UNION=min_union, **UNFUSED)
    return iou, index, is_best


@triton.jit
def _load_block(
    boxes: tl.tensor, valid: tl.tensor, stride: tl.tensor, count: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tuple]:
    """This program's image, its places in the outputs, which exist, which count, and the boxes."""
    blocks = tl.cdiv(count, _BLOCK)
    image = (tl.program_id(0) // blocks).to(tl.int64)
    box = tl.program_id(0) % blocks * _BLOCK + tl.arange(0, _BLOCK)
    place, exists = image * count + box, box < count
    x1, y1, x2, y2 = box_math.load(boxes + image * stride + box.to(tl.int64) * 4, exists)
    is_real = tl.load(valid + place, exists, 0) != 0
    is_real &= tl.abs(box_math.area((x1, y1, x2, y2))) < INFINITY
    x1, y1 = tl.where(is_real, x1, 0.0), tl.where(is_real, y1, 0.0)
    x2, y2 = tl.where(is_real, x2, 0.0), tl.where(is_real, y2, 0.0)
    return image, place, exists, is_real, (x1, y1, x2, y2)


@_kernel
def best_objects(
    boxes: tl.tensor,
    valid: tl.tensor,
    objects: tl.tensor,
    objects_valid: tl.tensor,
    best: tl.tensor,
    index: tl.tensor,
    is_best: tl.tensor,
    stride: tl.tensor,
    count: tl.tensor,
    slots: tl.tensor,
    iou: tl.tensor,
    MIN_UNION: tl.constexpr,
) -> None:
    """Each box's best object. `best`, if given, gets the bits of each object's highest IoU."""
    image, place, exists, _is_real, block = _load_block(boxes, valid, stride, count)
    highest, owner = tl.zeros([_BLOCK], tl.float32), tl.zeros([_BLOCK], tl.int32)
    first = image * slots
    slot = 0
    while tl.load(objects_valid + first + slot, slot < slots, 0) != 0:
        one = box_math.load(objects + (first + slot) * 4, slot < slots)
        overlaps = box_math.iou(one, block, MIN_UNION)
        owner = tl.where(overlaps > highest, slot, owner)
        highest = tl.where(overlaps > highest, overlaps, highest)
        if best is not None:
            # Floats that are not negative have the order of their bits.
            bits = tl.max(overlaps.to(tl.int32, bitcast=True))
            tl.atomic_max(best + first + slot, bits, bits > 0, sem="relaxed")
        slot += 1
    tl.store(iou + place, highest, exists)
    tl.store(index + place, owner, exists)
    tl.store(is_best + place, 0, exists)


@_kernel
def best_boxes(
    boxes: tl.tensor,
    valid: tl.tensor,
    objects: tl.tensor,
    objects_valid: tl.tensor,
    best: tl.tensor,
    index: tl.tensor,
    is_best: tl.tensor,
    stride: tl.tensor,
    count: tl.tensor,
    slots: tl.tensor,
    min_best_iou: tl.tensor,
    MIN_UNION: tl.constexpr,
) -> None:
    """Hand each object the boxes that reach its highest IoU."""
    image, place, _exists, is_real, block = _load_block(boxes, valid, stride, count)
    owner = tl.full([_BLOCK], -1, tl.int32)
    first = image * slots
    slot = 0
    while tl.load(objects_valid + first + slot, slot < slots, 0) != 0:
        one = box_math.load(objects + (first + slot) * 4, slot < slots)
        highest = tl.load(best + first + slot).to(tl.float32, bitcast=True)
        wanted = tl.where(highest >= min_best_iou, highest, INFINITY)
        owner = tl.where(box_math.iou(one, block, MIN_UNION) == wanted, slot, owner)
        slot += 1
    is_taken = is_real & (owner >= 0)
    tl.store(index + place, owner, is_taken)
    tl.store(is_best + place, 1, is_taken)
