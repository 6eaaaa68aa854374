"""Loads, stores and products of tiles. A tile is ROWS pixels of one image by COLS channels.

Offsets into a map are 64-bit, and those inside a tile 32-bit. Arithmetic is in fp32. No program
reads what another of the same launch writes.
"""

import triton
import triton.language as tl

# Triton would otherwise compile anew when one of these is 1 or a multiple of 16.
kernel = triton.jit(
    do_not_specialize=["pixels", "width", "step", "span", "count", "keeps", "moments", "pivots"]
)


@triton.jit
def locate(
    pixels: tl.tensor, WIDTH: tl.constexpr, rows: tl.tensor, COLS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """This program's image, first pixel and first channel. Channels vary fastest, to share L2."""
    ACROSS: tl.constexpr = (WIDTH + COLS - 1) // COLS
    band, bands = tl.program_id(0) // ACROSS, (pixels + rows - 1) // rows
    return (band // bands).to(tl.int64), band % bands * rows, tl.program_id(0) % ACROSS * COLS


@triton.jit
def inside(
    rows: tl.tensor, left: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr
) -> tl.tensor:
    """Which of a tile's elements exist, when `rows` rows remain from its first on."""
    exists = (tl.arange(0, ROWS) < rows)[:, None]
    if WIDTH // COLS * COLS != WIDTH:  # The interpreter has no % between these types.
        exists = exists & (left + tl.arange(0, COLS) < WIDTH)[None, :]
    return exists


@triton.jit
def load_tile(
    first_row: tl.tensor,
    rows: tl.tensor,
    left: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> tl.tensor:
    offsets = tl.arange(0, ROWS)[:, None] * WIDTH + tl.arange(0, COLS)[None, :]
    return tl.load(first_row + left + offsets, inside(rows, left, WIDTH, ROWS, COLS), 0.0)


@triton.jit
def load_weights(
    matrix: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> tl.tensor:
    """A tile of a matrix whose size is known, so that whole tiles need no mask."""
    rows = ROWS if HEIGHT // ROWS * ROWS == HEIGHT else HEIGHT - top
    return load_tile(matrix + top * WIDTH, rows, left, WIDTH, ROWS, COLS)


@triton.jit
def store_tile(
    first_row: tl.tensor, rows: tl.tensor, left: tl.tensor, tile: tl.tensor, WIDTH: tl.constexpr
) -> None:
    ROWS: tl.constexpr = tile.shape[0]
    COLS: tl.constexpr = tile.shape[1]
    offsets = tl.arange(0, ROWS)[:, None] * WIDTH + tl.arange(0, COLS)[None, :]
    tl.store(first_row + left + offsets, tile, inside(rows, left, WIDTH, ROWS, COLS))


@triton.jit
def load_vector(
    vector: tl.tensor, left: tl.tensor, WIDTH: tl.constexpr, COLS: tl.constexpr
) -> tl.tensor:
    column = left + tl.arange(0, COLS)
    if WIDTH // COLS * COLS == WIDTH:
        values = tl.load(vector + column)
    else:
        values = tl.load(vector + column, column < WIDTH, 0.0)
    return values


@triton.jit
def store_band_sums(
    table: tl.tensor, left: tl.tensor, sums: tl.tensor, WIDTH: tl.constexpr
) -> None:
    """Store a tile's sums over its pixels. `table` has one row for each band of pixels."""
    COLS: tl.constexpr = sums.shape[0]
    band = (tl.program_id(0) // ((WIDTH + COLS - 1) // COLS)).to(tl.int64)
    column = left + tl.arange(0, COLS)
    tl.store(table + band * WIDTH + column, sums, column < WIDTH)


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
    if left >= 4 * GROUP:
        stored = tile.to(first_pixel.dtype.element_ty)
        first_row = first_pixel + tl.cast(top, tl.int64) * CHANNELS
        store_tile(first_row, pixels - top, left, stored, CHANNELS)
    else:
        pixel = (top + tl.arange(0, ROWS))[:, None]
        channel = (left + tl.arange(0, COLS))[None, :]
        group = channel // GROUP
        right = tl.where(group == 0, -step, tl.where(group == 1, step, 0))
        down = tl.where(group == 2, -step, tl.where(group == 3, step, 0))
        column = pixel % width + right
        moved = pixel + (down * width + right)
        stays = (column >= 0) & (column < width) & (moved >= 0) & (moved < pixels)
        target = tl.where(stays, moved, pixels - 1 - pixel).to(tl.int64)
        stored = tl.where(stays, tile, 0.0).to(first_pixel.dtype.element_ty)
        exists = inside(pixels - top, left, CHANNELS, ROWS, COLS)
        tl.store(first_pixel + target * CHANNELS + channel, stored, exists)
    return stored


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
    TRANSPOSED: tl.constexpr = False,
) -> tl.tensor:
    """One tile of `F.linear(rows, weight)`, or that tile's transpose."""
    STEP: tl.constexpr = 32 if INPUTS % 64 else 64
    total = tl.zeros((COLS, ROWS) if TRANSPOSED else (ROWS, COLS), tl.float32)
    for start in range(0, INPUTS, STEP):
        inputs = load_tile(first_row, rows, start, INPUTS, ROWS, STEP)
        weights = load_weights(weight, left, start, OUTPUTS, INPUTS, COLS, STEP)
        if TRANSPOSED:
            total = tl.dot(weights, tl.trans(inputs), total)
        else:
            total = tl.dot(inputs, tl.trans(weights), total)
    return total
