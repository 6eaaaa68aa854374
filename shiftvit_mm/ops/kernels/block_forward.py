"""The shift block's forward pass.

A block reads a map that is already shifted, and stores its output shifted for the next, with that
map's moments in `next_parts`. Their pivot is the mean of the block's input. The norm's weight and
bias are already folded into fc1's, so the norm is left as a scale and an offset after the product:
`row_sums` are those of fc1's weight.
"""

import triton
import triton.language as tl

from . import sums, tiles
from .gelu import gelu


@tiles.kernel
def shift_input(
    x: tl.tensor,
    pivots: tl.tensor,
    out: tl.tensor,
    next_parts: tl.tensor,
    pixels: tl.tensor,
    width: tl.tensor,
    step: tl.tensor,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    """Shift the first block's input, and take its moments."""
    image, top, left = tiles.locate(pixels, CHANNELS, ROWS, COLS)
    row, rows = image * pixels + top, pixels - top
    tile = tiles.load_tile(x + row * CHANNELS, rows, left, CHANNELS, ROWS, COLS)
    pivot = sums.sample_pivot(x, pivots, image, pixels, top + left == 0, CHANNELS)
    out += image * pixels * CHANNELS
    tile = tiles.store_shifted(out, top, left, tile, pixels, width, step, CHANNELS, GROUP)
    total, squares = sums.tile_moments(tile, pivot, rows, left, CHANNELS)
    sums.store_part(next_parts, total, squares)


@tiles.kernel
def whole_block(
    x: tl.tensor,
    parts: tl.tensor,
    count: tl.tensor,
    pivots: tl.tensor,
    moments: tl.tensor,
    weight1: tl.tensor,
    bias1: tl.tensor,
    row_sums: tl.tensor,
    eps: tl.tensor,
    weight2: tl.tensor,
    bias2: tl.tensor,
    keeps: tl.tensor,
    out: tl.tensor,
    next_parts: tl.tensor,
    pixels: tl.tensor,
    width: tl.tensor,
    step: tl.tensor,
    CHANNELS: tl.constexpr,
    HIDDEN: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    LOW: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Both products, with the hidden values never leaving the chip.

    Tiles are powers of two, so the channels are held as two: 96 is a LOW of 64 and a HIGH of 32.
    """
    HIGH: tl.constexpr = CHANNELS - LOW
    image, top, _ = tiles.locate(pixels, 1, ROWS, 1)
    rows = pixels - top
    x += (image * pixels + top) * CHANNELS
    x_low = tiles.load_tile(x, rows, 0, CHANNELS, ROWS, LOW)
    x_high = tiles.load_tile(x, rows, LOW, CHANNELS, ROWS, HIGH)
    mean, scale = sums.finish_moments(
        parts, pivots, moments, image, count, pixels, eps, top == 0, CHANNELS
    )

    low = tl.zeros((ROWS, LOW), tl.float32)
    high = tl.zeros((ROWS, HIGH), tl.float32)
    for start in range(0, HIDDEN, CHUNK):
        in_low = tiles.load_weights(weight1, start, 0, HIDDEN, CHANNELS, CHUNK, LOW)
        in_high = tiles.load_weights(weight1, start, LOW, HIDDEN, CHANNELS, CHUNK, HIGH)
        raw = tl.dot(x_high, tl.trans(in_high), tl.dot(x_low, tl.trans(in_low)))
        hidden = _activate(raw, mean, scale, bias1, row_sums, start, HIDDEN).to(x_low.dtype)
        out_low = tiles.load_tile(weight2, LOW, start, HIDDEN, LOW, CHUNK)
        out_high = tiles.load_tile(weight2 + LOW * HIDDEN, HIGH, start, HIDDEN, HIGH, CHUNK)
        low = tl.dot(hidden, tl.trans(out_low), low)
        high = tl.dot(hidden, tl.trans(out_high), high)

    keep = tl.load(keeps + image)
    out += image * pixels * CHANNELS
    low = _add_shortcut(low, x, rows, 0, bias2, keep, CHANNELS)
    low = tiles.store_shifted(out, top, 0, low, pixels, width, step, CHANNELS, GROUP)
    total, squares = sums.tile_moments(low, mean, rows, 0, CHANNELS)
    high = _add_shortcut(high, x, rows, LOW, bias2, keep, CHANNELS)
    high = tiles.store_shifted(out, top, LOW, high, pixels, width, step, CHANNELS, GROUP)
    high_total, high_squares = sums.tile_moments(high, mean, rows, LOW, CHANNELS)
    sums.store_part(next_parts, total + high_total, squares + high_squares)


@tiles.kernel
def first_product(
    x: tl.tensor,
    parts: tl.tensor,
    count: tl.tensor,
    pivots: tl.tensor,
    moments: tl.tensor,
    weight1: tl.tensor,
    bias1: tl.tensor,
    row_sums: tl.tensor,
    eps: tl.tensor,
    hidden: tl.tensor,
    pixels: tl.tensor,
    CHANNELS: tl.constexpr,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    image, top, left = tiles.locate(pixels, HIDDEN, ROWS, COLS)
    row, rows = image * pixels + top, pixels - top
    mean, scale = sums.finish_moments(
        parts, pivots, moments, image, count, pixels, eps, top + left == 0, CHANNELS
    )
    raw = tiles.product(x + row * CHANNELS, rows, weight1, left, CHANNELS, HIDDEN, ROWS, COLS)
    tile = _activate(raw, mean, scale, bias1, row_sums, left, HIDDEN)
    tiles.store_tile(hidden + row * HIDDEN, rows, left, tile, HIDDEN)


@tiles.kernel
def second_product(
    x: tl.tensor,
    hidden: tl.tensor,
    moments: tl.tensor,
    weight2: tl.tensor,
    bias2: tl.tensor,
    keeps: tl.tensor,
    out: tl.tensor,
    next_parts: tl.tensor,
    pixels: tl.tensor,
    width: tl.tensor,
    step: tl.tensor,
    CHANNELS: tl.constexpr,
    HIDDEN: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    image, top, left = tiles.locate(pixels, CHANNELS, ROWS, COLS)
    row, rows = image * pixels + top, pixels - top
    keep, mean = tl.load(keeps + image), tl.load(moments + image * 2)
    tile = tiles.product(hidden + row * HIDDEN, rows, weight2, left, HIDDEN, CHANNELS, ROWS, COLS)
    tile = _add_shortcut(tile, x + row * CHANNELS, rows, left, bias2, keep, CHANNELS)
    out += image * pixels * CHANNELS
    tile = tiles.store_shifted(out, top, left, tile, pixels, width, step, CHANNELS, GROUP)
    total, squares = sums.tile_moments(tile, mean, rows, left, CHANNELS)
    sums.store_part(next_parts, total, squares)


@triton.jit
def _activate(
    raw: tl.tensor,
    mean: tl.tensor,
    scale: tl.tensor,
    bias1: tl.tensor,
    row_sums: tl.tensor,
    left: tl.tensor,
    HIDDEN: tl.constexpr,
) -> tl.tensor:
    COLS: tl.constexpr = raw.shape[1]
    offset = 0.5 * tiles.load_vector(bias1, left, HIDDEN, COLS)[None, :]
    offset -= 0.5 * mean * scale * tiles.load_vector(row_sums, left, HIDDEN, COLS)[None, :]
    return gelu(raw * (0.5 * scale) + offset)


@triton.jit
def _add_shortcut(
    branch: tl.tensor,
    x: tl.tensor,
    rows: tl.tensor,
    left: tl.tensor,
    bias2: tl.tensor,
    keep: tl.tensor,
    CHANNELS: tl.constexpr,
) -> tl.tensor:
    ROWS: tl.constexpr = branch.shape[0]
    COLS: tl.constexpr = branch.shape[1]
    shortcut = tiles.load_tile(x, rows, left, CHANNELS, ROWS, COLS).to(tl.float32)
    return shortcut + keep * (branch + tiles.load_vector(bias2, left, CHANNELS, COLS)[None, :])
