"""GroupNorm with one group, for the norms outside the blocks. Each direction is two passes."""

import triton.language as tl

from . import tiles


@tiles.kernel
def measure(
    x: tl.tensor,
    parts: tl.tensor,
    pixels: tl.tensor,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    image, top, left = tiles.locate(pixels, CHANNELS, ROWS, COLS)
    start, rows = (image * pixels + top) * CHANNELS, pixels - top
    tile = tiles.load_tile(x + start, rows, left, CHANNELS, ROWS, COLS).to(tl.float32)
    tiles.store_moment_part(parts + tl.program_id(0).to(tl.int64) * 3, rows, left, tile, CHANNELS)


@tiles.kernel
def normalise(
    x: tl.tensor,
    parts: tl.tensor,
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
    count = tiles.count_tiles(pixels, CHANNELS, ROWS, COLS)
    size = pixels.to(tl.float32) * CHANNELS
    mean, scale = tiles.gather_moments(parts, moments, image, count, size, eps, top + left == 0)
    tile = (tile.to(tl.float32) - mean) * (scale * tiles.load_row(weight, left, CHANNELS, COLS))
    tile += tiles.load_row(bias, left, CHANNELS, COLS)
    tiles.store_tile(out + start, rows, left, tile, CHANNELS)


@tiles.kernel
def measure_grad(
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
    mean, scale = tiles.load_moments(moments, image)
    inputs = tiles.load_tile(x + start, rows, left, CHANNELS, ROWS, COLS).to(tl.float32)
    plain = tiles.load_tile(grad + start, rows, left, CHANNELS, ROWS, COLS).to(tl.float32)
    weighted = plain * ((inputs - mean) * scale)
    tiles.store_column_sums(bias_sums, left, plain, CHANNELS)
    tiles.store_column_sums(weight_sums, left, weighted, CHANNELS)
    gain = tiles.load_row(weight, left, CHANNELS, COLS)
    tiles.store_grad_part(parts, plain * gain, weighted * gain)


@tiles.kernel
def normalise_grad(
    x: tl.tensor,
    grad: tl.tensor,
    moments: tl.tensor,
    parts: tl.tensor,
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
    mean, scale = tiles.load_moments(moments, image)
    count = tiles.count_tiles(pixels, CHANNELS, ROWS, COLS)
    plain, weighted = tiles.gather_grad_means(parts, image, count, pixels.to(tl.float32) * CHANNELS)
    unit = (inputs.to(tl.float32) - mean) * scale
    tile = tile.to(tl.float32) * tiles.load_row(weight, left, CHANNELS, COLS)
    tiles.store_tile(out + start, rows, left, scale * (tile - plain - unit * weighted), CHANNELS)
