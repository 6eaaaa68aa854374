"""The shift block's forward pass.

A block reads a map that is already shifted, and stores its output shifted for the next, with that
map's moments in `next_parts`. The norm's weight and bias are already folded into fc1's, so the
norm is left as a scale and an offset after the product: `row_sums` are those of fc1's weight.
"""

import triton
import triton.language as tl

from . import tiles


@tiles.kernel
def enter(
    x: tl.tensor,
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
    """Shift and measure the first block's input."""
    image, top, left = tiles.locate(pixels, CHANNELS, ROWS, COLS)
    x += (image * pixels + top) * CHANNELS
    out += image * pixels * CHANNELS
    tile = tiles.load_tile(x, pixels - top, left, CHANNELS, ROWS, COLS).to(tl.float32)
    tile = tiles.store_shifted(out, top, left, tile, pixels, width, step, CHANNELS, GROUP)
    part = next_parts + tl.program_id(0).to(tl.int64) * 3
    tiles.store_moment_part(part, pixels - top, left, tile, CHANNELS)


@tiles.kernel
def whole_block(
    x: tl.tensor,
    parts: tl.tensor,
    moments: tl.tensor,
    weight1: tl.tensor,
    bias1: tl.tensor,
    row_sums: tl.tensor,
    weight2: tl.tensor,
    bias2: tl.tensor,
    keeps: tl.tensor,
    out: tl.tensor,
    next_parts: tl.tensor,
    pixels: tl.tensor,
    width: tl.tensor,
    step: tl.tensor,
    eps: tl.tensor,
    CHANNELS: tl.constexpr,
    HIDDEN: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Both products, with the hidden values never leaving the chip.

    Tiles are powers of two, so the channels are held as two: 96 is 64 and 32.
    """
    REST: tl.constexpr = CHANNELS - COLS
    image, top, _ = tiles.locate(pixels, 1, ROWS, 1)
    rows = pixels - top
    x += (image * pixels + top) * CHANNELS
    x_low = tiles.load_tile(x, rows, 0, CHANNELS, ROWS, COLS)
    x_high = tiles.load_tile(x, rows, COLS, CHANNELS, ROWS, REST)
    count = tiles.count_tiles(pixels, CHANNELS, ROWS, COLS)
    size = pixels.to(tl.float32) * CHANNELS
    mean, scale = tiles.gather_moments(parts, moments, image, count, size, eps, top == 0)

    low = tl.zeros((ROWS, COLS), tl.float32)
    high = tl.zeros((ROWS, REST), tl.float32)
    for start in range(0, HIDDEN, CHUNK):
        chunk = weight1 + start * CHANNELS
        in_low = tiles.load_tile(chunk, HIDDEN - start, 0, CHANNELS, CHUNK, COLS)
        in_high = tiles.load_tile(chunk, HIDDEN - start, COLS, CHANNELS, CHUNK, REST)
        raw = tl.dot(x_high, tl.trans(in_high), tl.dot(x_low, tl.trans(in_low)))
        hidden = _activate(raw, mean, scale, bias1, row_sums, start, HIDDEN).to(x_low.dtype)
        out_low = tiles.load_tile(weight2, COLS, start, HIDDEN, COLS, CHUNK)
        out_high = tiles.load_tile(weight2 + COLS * HIDDEN, REST, start, HIDDEN, REST, CHUNK)
        low = tl.dot(hidden, tl.trans(out_low), low)
        high = tl.dot(hidden, tl.trans(out_high), high)

    keep = tl.load(keeps + image)
    out += image * pixels * CHANNELS
    part = next_parts + tl.program_id(0).to(tl.int64) * 6
    low = _add_shortcut(low, x, rows, 0, bias2, keep, CHANNELS)
    low = tiles.store_shifted(out, top, 0, low, pixels, width, step, CHANNELS, GROUP)
    tiles.store_moment_part(part, rows, 0, low, CHANNELS)
    high = _add_shortcut(high, x, rows, COLS, bias2, keep, CHANNELS)
    high = tiles.store_shifted(out, top, COLS, high, pixels, width, step, CHANNELS, GROUP)
    tiles.store_moment_part(part + 3, rows, COLS, high, CHANNELS)


@tiles.kernel
def first_product(
    x: tl.tensor,
    parts: tl.tensor,
    moments: tl.tensor,
    weight1: tl.tensor,
    bias1: tl.tensor,
    row_sums: tl.tensor,
    hidden: tl.tensor,
    pixels: tl.tensor,
    eps: tl.tensor,
    CHANNELS: tl.constexpr,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    image, top, left = tiles.locate(pixels, HIDDEN, ROWS, COLS)
    row, rows = image * pixels + top, pixels - top
    count = tiles.count_tiles(pixels, CHANNELS, ROWS, COLS)
    size = pixels.to(tl.float32) * CHANNELS
    mean, scale = tiles.gather_moments(parts, moments, image, count, size, eps, top + left == 0)
    raw = tiles.product(x + row * CHANNELS, rows, weight1, left, CHANNELS, HIDDEN, ROWS, COLS)
    tile = _activate(raw, mean, scale, bias1, row_sums, left, HIDDEN)
    tiles.store_tile(hidden + row * HIDDEN, rows, left, tile, HIDDEN)


@tiles.kernel
def second_product(
    x: tl.tensor,
    hidden: tl.tensor,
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
    keep = tl.load(keeps + image)
    tile = tiles.product(hidden + row * HIDDEN, rows, weight2, left, HIDDEN, CHANNELS, ROWS, COLS)
    tile = _add_shortcut(tile, x + row * CHANNELS, rows, left, bias2, keep, CHANNELS)
    out += image * pixels * CHANNELS
    tile = tiles.store_shifted(out, top, left, tile, pixels, width, step, CHANNELS, GROUP)
    part = next_parts + tl.program_id(0).to(tl.int64) * 3
    tiles.store_moment_part(part, rows, left, tile, CHANNELS)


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
    offset = mean * scale * tiles.load_row(row_sums, left, HIDDEN, COLS)
    hidden = raw * scale + (tiles.load_row(bias1, left, HIDDEN, COLS) - offset)
    return hidden * tiles.normal_cdf(hidden)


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
    return shortcut + keep * (branch + tiles.load_row(bias2, left, CHANNELS, COLS))
