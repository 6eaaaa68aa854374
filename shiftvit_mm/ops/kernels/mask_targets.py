"""Mask targets from runs of pixels, by the method of `ops/detection/mask_targets.py`.

A program owns one tile of one target and goes through its object's runs in order. So nothing is
shared or added atomically, and no address depends on a box.
"""

import triton
import triton.language as tl
from torch import Tensor

_BINS = tl.constexpr(32)
_RUNS = tl.constexpr(16)


def mask_targets(
    edges: Tensor,
    offsets: Tensor,
    objects: Tensor,
    boxes: Tensor,
    height: int,
    width: int,
    rows: int,
    columns: int,
) -> Tensor:
    out = boxes.new_empty(len(boxes), rows, columns)
    grid = (len(boxes), triton.cdiv(rows, _BINS.value), triton.cdiv(columns, _BINS.value))
    pool_runs[grid](
        *(edges, offsets, objects, boxes, out, len(offsets) - 1, height, width),
        ROWS=rows,
        COLUMNS=columns,
        enable_fp_fusion=False,  # Round as torchvision does, so that exact halves stay exact.
    )
    return out


@triton.jit
def _place_bins(
    span: tl.tensor, bins: tl.tensor, limit: tl.tensor, COUNT: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Where `bins` of a box's COUNT start along one axis, their extent, and the samples in each."""
    start = tl.minimum(tl.maximum(tl.load(span), 0.0), limit.to(tl.float32)) - 0.5
    end = tl.minimum(tl.maximum(tl.load(span + 2), 0.0), limit.to(tl.float32)) - 0.5
    extent = tl.div_rn(tl.where(end > start, end - start, 0.0), COUNT * 1.0)
    return start + bins.to(tl.float32) * extent, extent, tl.ceil(extent)


@triton.jit
def _weight_before(
    edge: tl.tensor, starts: tl.tensor, extent: tl.tensor, samples: tl.tensor, limit: tl.tensor
) -> tl.tensor:
    """What each bin's samples take from the pixels before each edge."""
    edge = tl.where(edge == 0, -1, tl.where(edge >= limit, edge + 1, edge)).to(tl.float32)
    divisor = tl.maximum(samples, 1.0)
    whole = tl.floor((edge - 1 - starts) * (divisor / tl.maximum(extent, 1e-20)) + 0.5)
    whole = tl.maximum(tl.minimum(whole, samples - 2), 0.0)
    weight = whole
    for step in tl.static_range(2):
        at = tl.div_rn((whole + (step + 0.5)) * extent, divisor) + starts
        weight += tl.where(step < samples, tl.minimum(tl.maximum(edge - at, 0.0), 1.0), 0.0)
    return weight


@triton.jit
def _weigh(
    span: tl.tensor,
    exists: tl.tensor,
    starts: tl.tensor,
    extent: tl.tensor,
    samples: tl.tensor,
    limit: tl.tensor,
) -> tl.tensor:
    low = _weight_before(tl.load(span, exists, 0), starts, extent, samples, limit)
    return _weight_before(tl.load(span + 2, exists, 0), starts, extent, samples, limit) - low


@triton.jit(do_not_specialize=["edges", "offsets", "objects", "boxes", "count", "height", "width"])
def pool_runs(
    edges: tl.tensor,
    offsets: tl.tensor,
    objects: tl.tensor,
    boxes: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    roi = tl.program_id(0).to(tl.int64)
    row = (tl.program_id(1) * _BINS + tl.arange(0, _BINS))[:, None]
    column = (tl.program_id(2) * _BINS + tl.arange(0, _BINS))[None, :]
    lefts, bin_width, across = _place_bins(boxes + roi * 4, column, width, COLUMNS)
    tops, bin_height, down = _place_bins(boxes + roi * 4 + 1, row, height, ROWS)
    number = tl.load(objects + roi)
    is_object = (number >= 0) & (number < count)
    start, end = (
        tl.load(offsets + number, is_object, 0),
        tl.load(offsets + number + 1, is_object, 0),
    )
    sums = tl.zeros((_BINS, _BINS), tl.float32)
    while start < end:
        run = start + tl.arange(0, _RUNS)
        spans, exists = edges + run * 4, run < end
        by_row = _weigh(spans[None, :] + 1, exists[None, :], tops, bin_height, down, height)
        by_column = _weigh(spans[:, None], exists[:, None], lefts, bin_width, across, width)
        sums = tl.dot(by_row, by_column, sums, input_precision="ieee")
        start += _RUNS
    shares = tl.div_rn(sums, tl.maximum(across * down, 1.0))
    tl.store(out + (roi * ROWS + row) * COLUMNS + column, shares, (row < ROWS) & (column < COLUMNS))
