"""Sums over an image: the norm's moments, and the two means that its gradient needs.

Each program leaves its tile's part of two sums, and the next kernel adds the parts in a fixed
order. Moments are summed about a pivot near the image's mean, so that a large mean costs the
variance no digits.
"""

import triton
import triton.language as tl

from . import tiles

# As many as a warp has threads: every warp adds them by itself, and waits for no other.
_LANES = tl.constexpr(32)
MAX_PARTS = tl.constexpr(128)


@triton.jit
def store_part(parts: tl.tensor, first: tl.tensor, second: tl.tensor) -> None:
    part = parts + tl.program_id(0).to(tl.int64) * 2
    tl.store(part, first)
    tl.store(part + 1, second)


@triton.jit
def load_means(
    parts: tl.tensor, image: tl.tensor, count: tl.tensor, pixels: tl.tensor, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Both sums over the image's `count` parts, divided by its number of elements."""
    lane = tl.arange(0, _LANES)
    parts += image * count * 2 + lane * 2
    first, second = tl.zeros((_LANES,), tl.float32), tl.zeros((_LANES,), tl.float32)
    for start in tl.static_range(0, MAX_PARTS, _LANES):
        first += tl.load(parts + start * 2, start + lane < count, 0.0)
        second += tl.load(parts + start * 2 + 1, start + lane < count, 0.0)
    share = 1 / (pixels.to(tl.float32) * CHANNELS)
    return tl.sum(first, 0) * share, tl.sum(second, 0) * share


@triton.jit
def sample_pivot(
    x: tl.tensor,
    pivots: tl.tensor,
    image: tl.tensor,
    pixels: tl.tensor,
    is_first: tl.tensor,
    CHANNELS: tl.constexpr,
) -> tl.tensor:
    """The mean of a few elements spread over the image, which its first program records."""
    lane = tl.arange(0, _LANES)
    pixel = image * pixels + lane.to(tl.int64) * pixels // _LANES
    pivot = tl.sum(tl.load(x + pixel * CHANNELS + lane * CHANNELS // _LANES).to(tl.float32), 0)
    tl.store(pivots + image * 2, pivot / _LANES, is_first)
    return pivot / _LANES


@triton.jit
def tile_moments(
    tile: tl.tensor, pivot: tl.tensor, rows: tl.tensor, left: tl.tensor, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The sum of a tile's distances from `pivot`, and that of their squares."""
    exists = tiles.inside(rows, left, CHANNELS, tile.shape[0], tile.shape[1])
    distance = tl.where(exists, tile.to(tl.float32) - pivot, 0.0)
    return tl.sum(distance), tl.sum(distance * distance)


@triton.jit
def finish_moments(
    parts: tl.tensor,
    pivots: tl.tensor,
    moments: tl.tensor,
    image: tl.tensor,
    count: tl.tensor,
    pixels: tl.tensor,
    eps: tl.tensor,
    is_first: tl.tensor,
    CHANNELS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """An image's mean and reciprocal deviation, which its first program records."""
    drift, square = load_means(parts, image, count, pixels, CHANNELS)
    mean, variance = tl.load(pivots + image * 2) + drift, square - drift * drift
    # Rounding can leave it below zero. `tl.maximum` would also hide the NaN of an overflow.
    scale = tl.rsqrt(tl.where(variance < 0, 0.0, variance) + tl.cast(eps, tl.float32))
    tl.store(moments + image * 2, mean, is_first)
    tl.store(moments + image * 2 + 1, scale, is_first)
    return mean, scale


@triton.jit
def load_moments(moments: tl.tensor, image: tl.tensor) -> tuple[tl.tensor, ...]:
    return tl.load(moments + image * 2), tl.load(moments + image * 2 + 1)
