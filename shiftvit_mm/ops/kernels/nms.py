"""Greedy NMS with one program for each problem, which takes its boxes a tile at a time.

A tile meets only the boxes kept so far, so no matrix of overlaps is stored.
"""

import triton
import triton.language as tl
from torch import Tensor

from . import boxes as box_math
from .boxes import UNFUSED

_TILE = tl.constexpr(64)
_SCAN = tl.constexpr(1024)


def nms(boxes: Tensor, valid: Tensor, iou_threshold: float, limit: int | None) -> Tensor:
    problems, count = valid.shape
    limit = count if limit is None else min(limit, count)
    keep, kept_boxes = valid.new_zeros(valid.shape), boxes.new_empty((problems, limit, 4))
    suppress[(problems,)](
        *(boxes.contiguous(), valid.contiguous(), keep, kept_boxes, count, limit),
        iou_threshold,
        num_warps=16,
        **UNFUSED,
    )
    return keep


@triton.jit
def _end_of_valid(valid: tl.tensor, count: tl.tensor) -> tl.tensor:
    ends = tl.zeros([_SCAN], tl.int32)
    start = 0
    while start < count:
        box = start + tl.arange(0, _SCAN)
        ends = tl.where(tl.load(valid + box, box < count, 0) != 0, box + 1, ends)
        start += _SCAN
    return tl.max(ends)


@triton.jit
def _settle(alive: tl.tensor, beats: tl.tensor) -> tl.tensor:
    """Which of a tile's boxes stay, where `beats[i, j]` says that i, if it stays, removes j.

    Each round makes at least one more box final, and only the greedy answer is left unchanged.
    """
    stays = alive
    changes = 1
    while changes > 0:
        before = stays
        stays = alive * (1 - tl.max(beats * before[:, None], 0))
        changes = tl.max(stays ^ before)
    return stays


@triton.jit(do_not_specialize=["boxes", "valid", "count", "limit"])
def suppress(
    boxes: tl.tensor,
    valid: tl.tensor,
    keep: tl.tensor,
    kept_boxes: tl.tensor,
    count: tl.tensor,
    limit: tl.tensor,
    threshold: tl.tensor,
) -> None:
    problem, lane = tl.program_id(0).to(tl.int64), tl.arange(0, _TILE)
    boxes += problem * count * 4
    valid += problem * count
    keep += problem * count
    kept_boxes += problem * limit * 4
    end = _end_of_valid(valid, count)
    start = 0
    kept = 0
    while (start < end) & (kept < limit):
        box = start + lane
        columns = box_math.load(boxes + box[None, :] * 4, box[None, :] < end)
        beaten = tl.zeros([_TILE, _TILE], tl.int32)
        done = 0
        while done < kept:
            row = (done + lane)[:, None]
            earlier = box_math.load(kept_boxes + row * 4, row < kept)
            beaten = tl.where(box_math.iou(earlier, columns, None) > threshold, 1, beaten)
            done += _TILE
        alive = tl.where(tl.load(valid + box, box < end, 0) != 0, 1 - tl.max(beaten, 0), 0)

        rows = box_math.load(boxes + box[:, None] * 4, box[:, None] < end)
        beats = (box_math.iou(rows, columns, None) > threshold) & (lane[:, None] < lane[None, :])
        stays = _settle(alive, beats.to(tl.int32))
        tl.store(keep + box, 1, stays != 0)

        place, corner = (kept + tl.cumsum(stays, 0) - 1)[:, None], tl.arange(0, 4)[None, :]
        is_stored = (stays[:, None] != 0) & (place < limit)
        corners = tl.load(boxes + box[:, None] * 4 + corner, is_stored)
        tl.store(kept_boxes + place * 4 + corner, corners, is_stored)
        tl.debug_barrier()  # The next tile reads what other threads have just stored.
        kept += tl.sum(stays)
        start += _TILE
