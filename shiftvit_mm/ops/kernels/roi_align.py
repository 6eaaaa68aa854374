"""RoIAlign as matrix products, between a part of a box's bins and a tile of a map's pixels.

Parts and tiles are at most 8 by 8. Going forward, a program owns a part and sums over the tiles
that it touches. Going back, a program owns a tile and sums over the parts that touch it. So there
are no atomics and no float32 copies of the maps, and both passes repeat to the bit.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .boxes import INFINITY, UNFUSED
from .intrinsics import loop_end

_SIDE = tl.constexpr(8)
_AREA = tl.constexpr(64)
_SORT = tl.constexpr(1024)
_SCAN = tl.constexpr(128)
_kernel = triton.jit(do_not_specialize=["rois", "levels", "images", "count"])


def roi_align(
    maps: Sequence[Tensor],
    rois: Tensor,
    levels: Tensor,
    scales: Sequence[float],
    bins: Sequence[int],
) -> Tensor:
    maps = tuple(x.contiguous() for x in maps)
    out = maps[0].new_empty((len(rois), *bins, maps[0].shape[3]))
    geometry, options = _geometry(maps, scales), _options(out)
    parts = len(rois) * triton.cdiv(bins[0], _SIDE.value) * triton.cdiv(bins[1], _SIDE.value)
    pool[parts, triton.cdiv(out.shape[3], options["COLS"])](
        maps, *geometry, rois.contiguous(), levels.contiguous(), out, len(maps[0]), **options
    )
    return out


def roi_align_backward(
    grad: Tensor, rois: Tensor, levels: Tensor, scales: Sequence[float], maps: Sequence[Tensor]
) -> None:
    """Fill `maps` with their gradients."""
    rois, levels, images = rois.contiguous(), levels.contiguous(), len(maps[0])
    order = rois.new_empty(len(rois), dtype=torch.int32)
    spans = order.new_empty((len(maps) * images, 2))
    group_rois[(len(spans),)](rois, levels, order, spans, images, len(rois))
    geometry, options, side = _geometry(maps, scales), _options(grad), _SIDE.value
    tiles = sum(triton.cdiv(x.shape[1], side) * triton.cdiv(x.shape[2], side) for x in maps)
    pool_grad[images * tiles, triton.cdiv(grad.shape[3], options["COLS"])](
        tuple(maps), *geometry, rois, order, spans, grad.contiguous(), images, **options
    )


def _geometry(maps: Sequence[Tensor], scales: Sequence[float]) -> list[tuple[float, ...]]:
    """Heights, widths and scales. For the integers of a tuple, Triton would compile anew."""
    columns = [x.shape[1] for x in maps], [x.shape[2] for x in maps], scales
    return [tuple(map(float, column)) for column in columns]


def _options(pooled: Tensor) -> dict[str, Any]:
    _, down, across, channels = pooled.shape
    widest = 32 if pooled.dtype == torch.float32 else 128  # More would spill registers.
    columns = min(max(triton.next_power_of_2(channels), 16), widest)
    sizes = dict(DOWN=down, ACROSS=across, CHANNELS=channels, COLS=columns)
    return sizes | UNFUSED | dict(num_warps=4, num_stages=2)


@triton.jit
def _pick(values: tl.tuple, level: tl.tensor) -> tl.tensor:
    value = values[0]
    for other in tl.static_range(len(values)):
        value = tl.where(level == other, values[other], value)
    return value


@triton.jit
def _load_image(roi: tl.tensor, exists: tl.tensor, images: tl.tensor) -> tl.tensor:
    """A row's image, or -1 if it names none."""
    image = tl.load(roi, exists, -1.0)
    return tl.where((image >= 0) & (image < images), image, -1.0).to(tl.int32)


@triton.jit
def _load_axis(
    corner: tl.tensor,
    exists: tl.tensor,
    scale: tl.tensor,
    size: tl.tensor,
    part: tl.tensor,
    BINS: tl.constexpr,
) -> tl.tuple:
    """The box's start, a bin's extent, the part's first bin, and its first and last pixel.

    The extent is 0 for a box that is missing, empty or not finite.
    """
    start = tl.load(corner, exists, 0.0) * scale - 0.5
    length = tl.load(corner + 2, exists, 0.0) * scale - 0.5 - start
    is_real = (length > 0) & (length < INFINITY)
    start = tl.where(is_real, start, 0.0)
    # An inexact quotient could round up to one more sample for each bin.
    extent = tl.div_rn(tl.where(is_real, length, 0.0), BINS * 1.0)
    first = part * _SIDE
    low = tl.floor(start + first * extent)
    high = tl.floor(start + tl.minimum(first + _SIDE, BINS) * extent) + 1
    low = tl.minimum(tl.maximum(low, 0.0), size - 1).to(tl.int32)
    high = tl.minimum(tl.maximum(high, 0.0), size - 1).to(tl.int32)
    return start, extent, first, low, high


@triton.jit
def _load_part(
    rois: tl.tensor,
    row: tl.tensor,
    part: tl.tensor,
    exists: tl.tensor,
    scale: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
) -> tuple[tl.tuple, tl.tuple, tl.tensor]:
    """A part's two axes, and whether it has any area."""
    roi, parts_across = rois + row * 5, (ACROSS + _SIDE - 1) // _SIDE
    y = _load_axis(roi + 2, exists, scale, height, part // parts_across, DOWN)
    x = _load_axis(roi + 1, exists, scale, width, part % parts_across, ACROSS)
    return y, x, (y[1] > 0) & (x[1] > 0)


@triton.jit
def _axis_weights(
    axis: tl.tuple, first_pixel: tl.tensor, size: tl.tensor, BINS_FIRST: tl.constexpr
) -> tl.tensor:
    """What each of 8 pixels gives to each of 8 bins: the mean over the bin's samples."""
    down, across = tl.arange(0, _SIDE)[:, None, None], tl.arange(0, _SIDE)[None, :, None]
    start = axis[0] + (axis[2] + (down if BINS_FIRST else across)) * axis[1]
    pixel = (first_pixel + (across if BINS_FIRST else down)).to(tl.float32)
    samples = tl.maximum(tl.ceil(axis[1]), 1.0)
    step = tl.div_rn(axis[1], samples)
    # Samples are over half a pixel apart, so these 8 include all that reach the pixel.
    sample = tl.maximum(tl.floor((pixel - 1 - start) / tl.maximum(step, 0.5)) - 1, 0.0)
    sample += tl.arange(0, 8)[None, None, :]
    at = start + (sample + 0.5) * step
    share = tl.maximum(1 - tl.abs(tl.minimum(tl.maximum(at, 0.0), size - 1) - pixel), 0.0)
    return tl.sum(tl.where((sample < samples) & (at >= -1) & (at <= size), share, 0.0), 2) / samples


@triton.jit
def _add_product(
    total: tl.tensor, y_weights: tl.tensor, x_weights: tl.tensor, values: tl.tensor
) -> tl.tensor:
    weights = tl.reshape(y_weights[:, None, :, None] * x_weights[None, :, None, :], _AREA, _AREA)
    if values.dtype == tl.float32:
        return tl.dot(weights, values, total, input_precision="tf32x3")
    else:
        return tl.dot(weights.to(values.dtype), values, total)


@triton.jit
def _square(
    tensor: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    bottom: tl.tensor,
    right: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    COLS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Pointers to this program's channels of 8 by 8 cells, and which lie before the two ends."""
    cell = tl.arange(0, _AREA)[:, None]
    row, column = top + cell // _SIDE, left + cell % _SIDE
    channel = tl.program_id(1) * COLS + tl.arange(0, COLS)[None, :]
    pointers = tensor + (row * width + column).to(tl.int64) * CHANNELS + channel
    return pointers, (row < bottom) & (column < right) & (channel < CHANNELS)


@_kernel
def pool(
    maps: tl.tuple,
    heights: tl.tuple,
    widths: tl.tuple,
    scales: tl.tuple,
    rois: tl.tensor,
    levels: tl.tensor,
    out: tl.tensor,
    images: tl.tensor,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    CHANNELS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    PARTS: tl.constexpr = ((DOWN + _SIDE - 1) // _SIDE) * ((ACROSS + _SIDE - 1) // _SIDE)
    row, part = (tl.program_id(0) // PARTS).to(tl.int64), tl.program_id(0) % PARTS
    level = tl.load(levels + row)
    image = _load_image(rois + row * 5, (level >= 0) & (level < len(maps)), images)
    height, width, scale = _pick(heights, level), _pick(widths, level), _pick(scales, level)
    y, x, has_area = _load_part(rois, row, part, image >= 0, scale, height, width, DOWN, ACROSS)
    total = tl.zeros([_AREA, COLS], tl.float32)
    if has_area:
        stride = width.to(tl.int32)
        source = _pick(maps, level) + image * height.to(tl.int64) * stride * CHANNELS
        tiles_across = (x[4] - x[3]) // _SIDE + 1
        for tile in range(loop_end(((y[4] - y[3]) // _SIDE + 1) * tiles_across)):
            top, left = y[3] + tile // tiles_across * _SIDE, x[3] + tile % tiles_across * _SIDE
            pixels, read = _square(source, top, left, y[4] + 1, x[4] + 1, stride, CHANNELS, COLS)
            values = tl.load(pixels, read, 0.0)
            y_weights = _axis_weights(y, top, height, True)
            total = _add_product(total, y_weights, _axis_weights(x, left, width, True), values)
    out += row * (DOWN * ACROSS * CHANNELS)
    bins, inside = _square(out, y[2], x[2], DOWN, ACROSS, ACROSS, CHANNELS, COLS)
    tl.store(bins, total.to(out.dtype.element_ty), inside)


@triton.jit
def _load_groups(
    rois: tl.tensor, levels: tl.tensor, row: tl.tensor, images: tl.tensor, count: tl.tensor
) -> tl.tensor:
    """Each row's place among all levels' images. Padding comes after the last."""
    level = tl.load(levels + row, row < count, -1)
    exists = (level >= 0) & (level < tl.num_programs(0) // images)
    image = _load_image(rois + row.to(tl.int64) * 5, exists, images)
    return tl.where(image >= 0, level.to(tl.int32) * images + image, tl.num_programs(0))


@_kernel
def group_rois(
    rois: tl.tensor,
    levels: tl.tensor,
    order: tl.tensor,
    spans: tl.tensor,
    images: tl.tensor,
    count: tl.tensor,
) -> None:
    """A stable counting sort by level and image. A program lists one group's rows in `order`."""
    group, lane = tl.program_id(0), tl.arange(0, _SORT)
    earlier = tl.zeros([_SORT], tl.int32)
    start = 0
    while start < count:
        earlier += (_load_groups(rois, levels, start + lane, images, count) < group).to(tl.int32)
        start += _SORT
    end = tl.sum(earlier)
    start = 0
    tl.store(spans + 2 * group, end)
    while start < count:
        is_own = (_load_groups(rois, levels, start + lane, images, count) == group).to(tl.int32)
        tl.store(order + end + tl.cumsum(is_own, 0) - 1, start + lane, is_own != 0)
        end += tl.sum(is_own)
        start += _SORT
    tl.store(spans + 2 * group + 1, end)


@triton.jit
def _locate_tile(heights: tl.tuple, widths: tl.tuple, images: tl.tensor) -> tuple[tl.tensor, ...]:
    """This program's level, image, top and left. Coarse levels, whose tiles take longest, lead."""
    rest = tl.num_programs(0) - 1 - tl.program_id(0)
    level, tile = 0, rest
    for finer in tl.static_range(len(heights) - 1):
        down = tl.cdiv(tl.cast(heights[finer], tl.int32), _SIDE)
        rest -= images * down * tl.cdiv(tl.cast(widths[finer], tl.int32), _SIDE)
        level, tile = tl.where(rest >= 0, finer + 1, level), tl.where(rest >= 0, rest, tile)
    down = tl.cdiv(_pick(heights, level).to(tl.int32), _SIDE)
    across = tl.cdiv(_pick(widths, level).to(tl.int32), _SIDE)
    return level, tile // across // down, tile // across % down * _SIDE, tile % across * _SIDE


@_kernel
def pool_grad(
    maps: tl.tuple,
    heights: tl.tuple,
    widths: tl.tuple,
    scales: tl.tuple,
    rois: tl.tensor,
    order: tl.tensor,
    spans: tl.tensor,
    grad: tl.tensor,
    images: tl.tensor,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    CHANNELS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    PARTS: tl.constexpr = ((DOWN + _SIDE - 1) // _SIDE) * ((ACROSS + _SIDE - 1) // _SIDE)
    level, image, top, left = _locate_tile(heights, widths, images)
    height, width, scale = _pick(heights, level), _pick(widths, level), _pick(scales, level)
    span = spans + 2 * (level * images + image)
    start, end = tl.load(span) * PARTS, tl.load(span + 1) * PARTS
    total = tl.zeros([_AREA, COLS], tl.float32)
    while start < end:
        parts = start + tl.arange(0, _SCAN)
        rows = tl.load(order + parts // PARTS, parts < end, 0).to(tl.int64)
        ys, xs, touches = _load_part(
            rois, rows, parts % PARTS, parts < end, scale, height, width, DOWN, ACROSS
        )
        touches &= (ys[3] < top + _SIDE) & (ys[4] >= top) & (xs[3] < left + _SIDE) & (xs[4] >= left)
        waiting = tl.where(touches, parts, end)
        part = tl.min(waiting)
        while part < end:
            row = tl.load(order + part // PARTS).to(tl.int64)
            y, x, _has_area = _load_part(
                rois, row, part % PARTS, part < end, scale, height, width, DOWN, ACROSS
            )
            source = grad + row * (DOWN * ACROSS * CHANNELS)
            bins, read = _square(source, y[2], x[2], DOWN, ACROSS, ACROSS, CHANNELS, COLS)
            values = tl.load(bins, read, 0.0)
            y_weights = _axis_weights(y, top, height, False)
            total = _add_product(total, y_weights, _axis_weights(x, left, width, False), values)
            part = tl.min(tl.where(waiting > part, waiting, end))
        start += _SCAN
    bottom, right = height.to(tl.int32), width.to(tl.int32)
    out = _pick(maps, level) + image.to(tl.int64) * bottom * right * CHANNELS
    pixels, inside = _square(out, top, left, bottom, right, right, CHANNELS, COLS)
    tl.store(pixels, total.to(grad.dtype.element_ty), inside)
