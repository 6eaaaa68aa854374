"""The shift block's backward pass, from nothing but the block's shifted input and its moments.

The norm's gradient needs two sums over the image of the normed map's gradient. fc1 is linear, so
both can be taken on its hidden side, one kernel early, and that gradient is never stored.
"""

import triton.language as tl

from . import tiles


@tiles.kernel
def hidden_grad(
    x: tl.tensor,
    grad: tl.tensor,
    moments: tl.tensor,
    weight1: tl.tensor,
    bias1: tl.tensor,
    row_sums: tl.tensor,
    weight2_t: tl.tensor,
    keeps: tl.tensor,
    hidden: tl.tensor,
    grad_hidden: tl.tensor,
    bias1_sums: tl.tensor,
    parts: tl.tensor,
    pixels: tl.tensor,
    CHANNELS: tl.constexpr,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    """Recompute the hidden values, and store them with the gradient before the GELU."""
    image, top, left = tiles.locate(pixels, HIDDEN, ROWS, COLS)
    row, rows = image * pixels + top, pixels - top
    mean, scale = tiles.load_moments(moments, image)
    keep = tl.load(keeps + image)

    raw = tiles.product(x + row * CHANNELS, rows, weight1, left, CHANNELS, HIDDEN, ROWS, COLS)
    sums = tiles.load_row(row_sums, left, HIDDEN, COLS)
    unbiased = (raw - mean * sums) * scale
    before = unbiased + tiles.load_row(bias1, left, HIDDEN, COLS)
    cdf = tiles.normal_cdf(before)
    tiles.store_tile(hidden + row * HIDDEN, rows, left, keep * before * cdf, HIDDEN)
    slope = keep * (cdf + before * 0.3989422804014327 * tl.exp(-0.5 * before * before))

    tile = tiles.product(grad + row * CHANNELS, rows, weight2_t, left, CHANNELS, HIDDEN, ROWS, COLS)
    tile *= slope
    tiles.store_tile(grad_hidden + row * HIDDEN, rows, left, tile, HIDDEN)
    tiles.store_column_sums(bias1_sums, left, tile, HIDDEN)
    tiles.store_grad_part(parts, tile * sums, tile * unbiased)


@tiles.kernel
def input_grad(
    x: tl.tensor,
    grad: tl.tensor,
    grad_hidden: tl.tensor,
    moments: tl.tensor,
    parts: tl.tensor,
    weight1_t: tl.tensor,
    keeps: tl.tensor,
    normed: tl.tensor,
    out: tl.tensor,
    bias2_sums: tl.tensor,
    pixels: tl.tensor,
    width: tl.tensor,
    step: tl.tensor,
    CHANNELS: tl.constexpr,
    HIDDEN: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    """Store the input's gradient, shifted by `step`, and the normed map for fc1's gradient."""
    image, top, left = tiles.locate(pixels, CHANNELS, ROWS, COLS)
    row, rows = image * pixels + top, pixels - top
    mean, scale = tiles.load_moments(moments, image)
    count = tiles.count_tiles(pixels, HIDDEN, ROWS, COLS)
    plain, weighted = tiles.gather_grad_means(parts, image, count, pixels.to(tl.float32) * CHANNELS)

    grad_hidden += row * HIDDEN
    tile = tiles.product(grad_hidden, rows, weight1_t, left, HIDDEN, CHANNELS, ROWS, COLS)
    inputs = tiles.load_tile(x + row * CHANNELS, rows, left, CHANNELS, ROWS, COLS)
    unit = (inputs.to(tl.float32) - mean) * scale
    tiles.store_tile(normed + row * CHANNELS, rows, left, unit, CHANNELS)
    tile = scale * (tile - plain - unit * weighted)

    shortcut = tiles.load_tile(grad + row * CHANNELS, rows, left, CHANNELS, ROWS, COLS)
    shortcut = shortcut.to(tl.float32)
    tiles.store_column_sums(bias2_sums, left, tl.load(keeps + image) * shortcut, CHANNELS)
    out += image * pixels * CHANNELS
    tiles.store_shifted(out, top, left, shortcut + tile, pixels, width, step, CHANNELS, GROUP)
