"""GroupNorm with one group, for the norms outside the blocks. Each direction is two passes."""

import triton.language as tl

from . import sums, tiles


@tiles.kernel
def norm_moments(
    x: tl.tensor,
    pivots: tl.tensor,
    parts: tl.tensor,
    pixels: tl.tensor,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    image, top, left = tiles.locate(pixels, CHANNELS, ROWS, COLS)
    start, rows = (image * pixels + top) * CHANNELS, pixels - top
    tile = tiles.load_tile(x + start, rows, left, CHANNELS, ROWS, COLS)
    pivot = sums.sample_pivot(x, pivots, image, pixels, top + left == 0, CHANNELS)
    total, squares = sums.tile_moments(tile, pivot, rows, left, CHANNELS)
    sums.store_part(parts, total, squares)


@tiles.kernel
def norm_output(
    x: tl.tensor,
    parts: tl.tensor,
    count: tl.tensor,
    pivots: tl.tensor,
    moments: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    pixels: tl.tensor,
    eps: tl.tensor,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    image, top, left = tiles.locate(pixels, CHANNELS, ROWS, COLS)
    start, rows = (image * pixels + top) * CHANNELS, pixels - top
    tile = tiles.load_tile(x + start, rows, left, CHANNELS, ROWS, COLS)
    mean, scale = sums.finish_moments(
        parts, pivots, moments, image, count, pixels, eps, top + left == 0, CHANNELS
    )
    gain = scale * tiles.load_vector(weight, left, CHANNELS, COLS)[None, :]
    tile = (tile.to(tl.float32) - mean) * gain
    tile += tiles.load_vector(bias, left, CHANNELS, COLS)[None, :]
    tiles.store_tile(out + start, rows, left, tile, CHANNELS)


@tiles.kernel
def norm_grad_sums(
    x: tl.tensor,
    grad: tl.tensor,
    moments: tl.tensor,
    weight: tl.tensor,
    weight_sums: tl.tensor,
    bias_sums: tl.tensor,
    parts: tl.tensor,
    pixels: tl.tensor,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    image, top, left = tiles.locate(pixels, CHANNELS, ROWS, COLS)
    start, rows = (image * pixels + top) * CHANNELS, pixels - top
    mean, scale = sums.load_moments(moments, image)
    inputs = tiles.load_tile(x + start, rows, left, CHANNELS, ROWS, COLS).to(tl.float32)
    tile = tiles.load_tile(grad + start, rows, left, CHANNELS, ROWS, COLS).to(tl.float32)
    plain, weighted = tl.sum(tile, 0), tl.sum(tile * (inputs - mean), 0) * scale
    tiles.store_band_sums(bias_sums, left, plain, CHANNELS)
    tiles.store_band_sums(weight_sums, left, weighted, CHANNELS)
    gain = tiles.load_vector(weight, left, CHANNELS, COLS)
    sums.store_part(parts, tl.sum(plain * gain, 0), tl.sum(weighted * gain, 0))


@tiles.kernel
def norm_input_grad(
    x: tl.tensor,
    grad: tl.tensor,
    moments: tl.tensor,
    parts: tl.tensor,
    count: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    pixels: tl.tensor,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    image, top, left = tiles.locate(pixels, CHANNELS, ROWS, COLS)
    start, rows = (image * pixels + top) * CHANNELS, pixels - top
    inputs = tiles.load_tile(x + start, rows, left, CHANNELS, ROWS, COLS)
    tile = tiles.load_tile(grad + start, rows, left, CHANNELS, ROWS, COLS)
    mean, scale = sums.load_moments(moments, image)
    plain, weighted = sums.load_means(parts, image, count, pixels, CHANNELS)
    unit = (inputs.to(tl.float32) - mean) * scale
    tile = tile.to(tl.float32) * tiles.load_vector(weight, left, CHANNELS, COLS)[None, :]
    tiles.store_tile(out + start, rows, left, scale * (tile - plain - unit * weighted), CHANNELS)
