"""What the kernels share. A program owns one tile: ROWS pixels of one image by COLS channels.

Offsets into a map are 64-bit, and those inside a tile 32-bit. Arithmetic is in fp32. No program
reads what another of the same launch writes: a sum over an image is left as one part per tile,
and the next kernel adds the parts in a fixed order.
"""

import triton
import triton.language as tl

# Triton would otherwise compile anew when one of these is 1 or a multiple of 16.
kernel = triton.jit(do_not_specialize=["pixels", "width", "step", "keeps", "moments"])

_PARTS_AT_ONCE = tl.constexpr(256)


@triton.jit
def count_tiles(
    pixels: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr
) -> tl.tensor:
    return (pixels + ROWS - 1) // ROWS * ((WIDTH + COLS - 1) // COLS)


@triton.jit
def locate(
    pixels: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """This program's image, first pixel and first channel. Channels vary fastest, to share L2."""
    ACROSS: tl.constexpr = (WIDTH + COLS - 1) // COLS
    tiles = count_tiles(pixels, WIDTH, ROWS, COLS)
    tile = tl.program_id(0) % tiles
    return (tl.program_id(0) // tiles).to(tl.int64), tile // ACROSS * ROWS, tile % ACROSS * COLS


@triton.jit
def inside(
    rows: tl.tensor, left: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr
) -> tl.tensor:
    """Which of a tile's elements exist, when `rows` rows remain from its first on."""
    return (tl.arange(0, ROWS) < rows)[:, None] & (left + tl.arange(0, COLS) < WIDTH)[None, :]


@triton.jit
def load_tile(
    first_row: tl.tensor,
    rows: tl.tensor,
    left: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> tl.tensor:
    offsets = tl.arange(0, ROWS)[:, None] * WIDTH + (left + tl.arange(0, COLS))[None, :]
    return tl.load(first_row + offsets, inside(rows, left, WIDTH, ROWS, COLS), 0.0)


@triton.jit
def store_tile(
    first_row: tl.tensor, rows: tl.tensor, left: tl.tensor, tile: tl.tensor, WIDTH: tl.constexpr
) -> None:
    ROWS: tl.constexpr = tile.shape[0]
    COLS: tl.constexpr = tile.shape[1]
    offsets = tl.arange(0, ROWS)[:, None] * WIDTH + (left + tl.arange(0, COLS))[None, :]
    tl.store(first_row + offsets, tile, inside(rows, left, WIDTH, ROWS, COLS))


@triton.jit
def load_row(
    vector: tl.tensor, left: tl.tensor, WIDTH: tl.constexpr, COLS: tl.constexpr
) -> tl.tensor:
    column = left + tl.arange(0, COLS)
    return tl.load(vector + column, column < WIDTH, 0.0)[None, :]


@triton.jit
def store_column_sums(
    sums: tl.tensor, left: tl.tensor, tile: tl.tensor, WIDTH: tl.constexpr
) -> None:
    """`sums` has one row for each band of ROWS pixels."""
    COLS: tl.constexpr = tile.shape[1]
    band = tl.program_id(0).to(tl.int64) // ((WIDTH + COLS - 1) // COLS)
    column = left + tl.arange(0, COLS)
    tl.store(sums + band * WIDTH + column, tl.sum(tile, 0), column < WIDTH)


@triton.jit
def store_shifted(
    first_pixel: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    tile: tl.tensor,
    pixels: tl.tensor,
    width: tl.tensor,
    step: tl.tensor,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
) -> tl.tensor:
    """Store a tile where the shift moves it, and return the values as stored.

    What leaves the map becomes a zero at the pixel opposite through the centre. Those are exactly
    the pixels that the shift vacates, so every element of the output is written once.
    """
    ROWS: tl.constexpr = tile.shape[0]
    COLS: tl.constexpr = tile.shape[1]
    pixel = (top + tl.arange(0, ROWS))[:, None]
    channel = (left + tl.arange(0, COLS))[None, :]
    group = channel // GROUP
    right = tl.where(group == 0, -step, tl.where(group == 1, step, 0))
    down = tl.where(group == 2, -step, tl.where(group == 3, step, 0))
    column = pixel % width + right
    moved = pixel + down * width + right
    stays = (column >= 0) & (column < width) & (moved >= 0) & (moved < pixels)
    target = tl.where(stays, moved, pixels - 1 - pixel).to(tl.int64)
    stored = tl.where(stays, tile, 0.0).to(first_pixel.dtype.element_ty)
    exists = inside(pixels - top, left, CHANNELS, ROWS, COLS)
    tl.store(first_pixel + target * CHANNELS + channel, stored, exists)
    return stored.to(tl.float32)


@triton.jit
def product(
    first_row: tl.tensor,
    rows: tl.tensor,
    weight: tl.tensor,
    left: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> tl.tensor:
    """One tile of `F.linear(rows, weight)`."""
    STEP: tl.constexpr = 32 if INPUTS % 64 else 64
    total = tl.zeros((ROWS, COLS), tl.float32)
    for start in range(0, INPUTS, STEP):
        inputs = load_tile(first_row, rows, start, INPUTS, ROWS, STEP)
        weights = load_tile(weight + left * INPUTS, OUTPUTS - left, start, INPUTS, COLS, STEP)
        total = tl.dot(inputs, tl.trans(weights), total)
    return total


@triton.jit
def normal_cdf(x: tl.tensor) -> tl.tensor:
    return 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)


@triton.jit
def store_moment_part(
    part: tl.tensor, rows: tl.tensor, left: tl.tensor, tile: tl.tensor, CHANNELS: tl.constexpr
) -> None:
    """A tile's count, its mean, and its sum of squares about that mean."""
    ROWS: tl.constexpr = tile.shape[0]
    COLS: tl.constexpr = tile.shape[1]
    exists = inside(rows, left, CHANNELS, ROWS, COLS)
    count = (tl.minimum(rows, ROWS) * tl.minimum(CHANNELS - left, COLS)).to(tl.float32)
    mean = tl.sum(tl.sum(tl.where(exists, tile, 0.0), 1), 0) / count
    centred = tl.where(exists, tile - mean, 0.0)
    tl.store(part, count)
    tl.store(part + 1, mean)
    tl.store(part + 2, tl.sum(tl.sum(centred * centred, 1), 0))


@triton.jit
def gather_moments(
    parts: tl.tensor,
    moments: tl.tensor,
    image: tl.tensor,
    tiles: tl.tensor,
    size: tl.tensor,
    eps: tl.tensor,
    record: tl.tensor,
) -> tuple[tl.tensor, ...]:
    """An image's mean and reciprocal deviation, which one of its programs is to `record`.

    Sums are taken about the first tile's mean, so that a large mean costs no digits.
    """
    parts += image * tiles * 3
    pivot = tl.load(parts + 1)
    sums = tl.zeros((_PARTS_AT_ONCE,), tl.float32)
    squares = tl.zeros((_PARTS_AT_ONCE,), tl.float32)
    start = 0
    while start < tiles:  # Triton 3.6's interpreter fails on a range with a run-time end.
        tile = start + tl.arange(0, _PARTS_AT_ONCE)
        start += _PARTS_AT_ONCE
        count = tl.load(parts + tile * 3, tile < tiles, 0.0)
        offset = tl.load(parts + tile * 3 + 1, tile < tiles, 0.0) - pivot
        sums += count * offset
        squares += count * offset * offset + tl.load(parts + tile * 3 + 2, tile < tiles, 0.0)
    drift = tl.sum(sums, 0) / size
    mean = pivot + drift
    scale = tl.rsqrt(tl.sum(squares, 0) / size - drift * drift + eps)
    tl.store(moments + image * 2, mean, record)
    tl.store(moments + image * 2 + 1, scale, record)
    return mean, scale


@triton.jit
def load_moments(moments: tl.tensor, image: tl.tensor) -> tuple[tl.tensor, ...]:
    return tl.load(moments + image * 2), tl.load(moments + image * 2 + 1)


@triton.jit
def store_grad_part(parts: tl.tensor, plain: tl.tensor, weighted: tl.tensor) -> None:
    """A tile's share of two sums: the normed map's gradient, and that times the normed map."""
    part = parts + tl.program_id(0).to(tl.int64) * 2
    tl.store(part, tl.sum(tl.sum(plain, 1), 0))
    tl.store(part + 1, tl.sum(tl.sum(weighted, 1), 0))


@triton.jit
def gather_grad_means(
    parts: tl.tensor, image: tl.tensor, tiles: tl.tensor, size: tl.tensor
) -> tuple[tl.tensor, ...]:
    parts += image * tiles * 2
    plain = tl.zeros((_PARTS_AT_ONCE,), tl.float32)
    weighted = tl.zeros((_PARTS_AT_ONCE,), tl.float32)
    start = 0
    while start < tiles:
        tile = start + tl.arange(0, _PARTS_AT_ONCE)
        start += _PARTS_AT_ONCE
        plain += tl.load(parts + tile * 2, tile < tiles, 0.0)
        weighted += tl.load(parts + tile * 2 + 1, tile < tiles, 0.0)
    return tl.sum(plain, 0) / size, tl.sum(weighted, 0) / size
