"""The shift block's backward pass, from nothing but the block's shifted input and its moments.

The norm's gradient needs two sums over the image of the normed map's gradient. fc1 is linear, so
both can be taken on its hidden side, one kernel early, and that gradient is never stored.

Hidden values are held transposed, a row for each unit. A thread then has few biases to keep, and
most of a sum over pixels stays within it.
"""

import triton
import triton.language as tl

from . import sums, tiles
from .gelu import gelu_and_slope
from .intrinsics import loop_end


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
    grad_hidden: tl.tensor,
    bias1_sums: tl.tensor,
    parts: tl.tensor,
    pixels: tl.tensor,
    hidden: tl.tensor,
    CHANNELS: tl.constexpr,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    """Recompute the hidden values, and store them with the gradient before the GELU."""
    image, top, left = tiles.locate(pixels, HIDDEN, ROWS, COLS)
    row, rows = image * pixels + top, pixels - top
    mean, scale = sums.load_moments(moments, image)
    keep = tl.load(keeps + image)
    x, grad = x + row * CHANNELS, grad + row * CHANNELS
    raw = tiles.product(x, rows, weight1, left, CHANNELS, HIDDEN, ROWS, COLS, TRANSPOSED=True)
    tile = tiles.product(grad, rows, weight2_t, left, CHANNELS, HIDDEN, ROWS, COLS, TRANSPOSED=True)

    bias = tiles.load_vector(bias1, left, HIDDEN, COLS)
    row_sum = tiles.load_vector(row_sums, left, HIDDEN, COLS)
    half = raw * (0.5 * scale) + (0.5 * (bias - mean * scale * row_sum))[:, None]
    active, slope = gelu_and_slope(half, keep)
    tile *= slope
    plain, weighted = tl.sum(tile, 1), tl.sum(tile * half, 1)
    active, tile = active.to(x.dtype.element_ty), tile.to(x.dtype.element_ty)
    tiles.store_tile(hidden + row * HIDDEN, rows, left, tl.trans(active), HIDDEN)
    tiles.store_tile(grad_hidden + row * HIDDEN, rows, left, tl.trans(tile), HIDDEN)
    _store_hidden_sums(bias1_sums, parts, left, plain, weighted, bias, row_sum, HIDDEN)


@tiles.kernel
def weight_grads(
    x: tl.tensor,
    grad: tl.tensor,
    moments: tl.tensor,
    weight1: tl.tensor,
    bias1: tl.tensor,
    row_sums: tl.tensor,
    weight2_t: tl.tensor,
    keeps: tl.tensor,
    grad_hidden: tl.tensor,
    bias1_sums: tl.tensor,
    parts: tl.tensor,
    pixels: tl.tensor,
    weight_sums: tl.tensor,
    span: tl.tensor,
    CHANNELS: tl.constexpr,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    LOW: tl.constexpr,
) -> None:
    """`hidden_grad` for narrow maps, with both weights' gradients summed on the chip.

    A program owns COLS hidden units, and walks over a band of `span` pixels, ROWS at a time.
    For each band, `weight_sums` gets fc1's gradient and the transpose of fc2's.
    """
    HIGH: tl.constexpr = CHANNELS - LOW
    dtype: tl.constexpr = x.dtype.element_ty
    image, top, left = tiles.locate(pixels, HIDDEN, span, COLS)
    row, length = image * pixels + top, tl.minimum(pixels - top, span)
    mean, scale = sums.load_moments(moments, image)
    keep = tl.load(keeps + image)
    bias = tiles.load_vector(bias1, left, HIDDEN, COLS)
    row_sum = tiles.load_vector(row_sums, left, HIDDEN, COLS)
    offset = (0.5 * (bias - mean * scale * row_sum))[:, None]
    in_low = tiles.load_weights(weight1, left, 0, HIDDEN, CHANNELS, COLS, LOW)
    in_high = tiles.load_weights(weight1, left, LOW, HIDDEN, CHANNELS, COLS, HIGH)
    out_low = tiles.load_weights(weight2_t, left, 0, HIDDEN, CHANNELS, COLS, LOW)
    out_high = tiles.load_weights(weight2_t, left, LOW, HIDDEN, CHANNELS, COLS, HIGH)

    fc1_low, fc1_high = tl.zeros((COLS, LOW), tl.float32), tl.zeros((COLS, HIGH), tl.float32)
    fc2_low, fc2_high = tl.zeros((COLS, LOW), tl.float32), tl.zeros((COLS, HIGH), tl.float32)
    plain, weighted = tl.zeros((COLS,), tl.float32), tl.zeros((COLS,), tl.float32)
    for start in range(0, loop_end(length), ROWS):
        at, rows = row + start, length - start
        x_low = tiles.load_tile(x + at * CHANNELS, rows, 0, CHANNELS, ROWS, LOW)
        x_high = tiles.load_tile(x + at * CHANNELS, rows, LOW, CHANNELS, ROWS, HIGH)
        grad_low = tiles.load_tile(grad + at * CHANNELS, rows, 0, CHANNELS, ROWS, LOW)
        grad_high = tiles.load_tile(grad + at * CHANNELS, rows, LOW, CHANNELS, ROWS, HIGH)
        raw = tl.dot(in_high, tl.trans(x_high), tl.dot(in_low, tl.trans(x_low)))
        tile = tl.dot(out_high, tl.trans(grad_high), tl.dot(out_low, tl.trans(grad_low)))
        # A pixel past the end could overflow, and its zero gradient would then give NaN.
        half = tl.where((tl.arange(0, ROWS) < rows)[None, :], raw * (0.5 * scale) + offset, 0.0)
        active, slope = gelu_and_slope(half, keep)
        active, tile = active.to(dtype), (tile * slope).to(dtype)
        fc2_low, fc2_high = tl.dot(active, grad_low, fc2_low), tl.dot(active, grad_high, fc2_high)
        fc1_low, fc1_high = tl.dot(tile, x_low, fc1_low), tl.dot(tile, x_high, fc1_high)
        # Summed as rounded, or a large mean would not cancel below.
        plain += tl.sum(tile.to(tl.float32), 1)
        weighted += tl.sum(tile.to(tl.float32) * half, 1)
        tiles.store_tile(grad_hidden + at * HIDDEN, rows, left, tl.trans(tile), HIDDEN)

    _store_hidden_sums(bias1_sums, parts, left, plain, weighted, bias, row_sum, HIDDEN)
    band = (tl.program_id(0) // ((HIDDEN + COLS - 1) // COLS)).to(tl.int64)
    fc1 = weight_sums + (band * 2 * HIDDEN + left) * CHANNELS
    center = (mean * plain)[:, None]
    tiles.store_tile(fc1, HIDDEN - left, 0, (fc1_low - center) * scale, CHANNELS)
    tiles.store_tile(fc1, HIDDEN - left, LOW, (fc1_high - center) * scale, CHANNELS)
    tiles.store_tile(fc1 + HIDDEN * CHANNELS, HIDDEN - left, 0, fc2_low, CHANNELS)
    tiles.store_tile(fc1 + HIDDEN * CHANNELS, HIDDEN - left, LOW, fc2_high, CHANNELS)


@triton.jit
def _store_hidden_sums(
    bias1_sums: tl.tensor,
    parts: tl.tensor,
    left: tl.tensor,
    plain: tl.tensor,
    weighted: tl.tensor,
    bias: tl.tensor,
    row_sum: tl.tensor,
    HIDDEN: tl.constexpr,
) -> None:
    """`plain` sums each unit's gradient, and `weighted` sums that times half of GELU's input."""
    tiles.store_band_sums(bias1_sums, left, plain, HIDDEN)
    sums.store_part(parts, tl.sum(plain * row_sum, 0), tl.sum(2 * weighted - plain * bias, 0))


@tiles.kernel
def input_grad(
    x: tl.tensor,
    grad: tl.tensor,
    grad_hidden: tl.tensor,
    moments: tl.tensor,
    parts: tl.tensor,
    count: tl.tensor,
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
    """Store the input's gradient, shifted by `step`, and the normed map unless that is None."""
    image, top, left = tiles.locate(pixels, CHANNELS, ROWS, COLS)
    row, rows = image * pixels + top, pixels - top
    mean, scale = sums.load_moments(moments, image)
    plain, weighted = sums.load_means(parts, image, count, pixels, CHANNELS)

    grad_hidden += row * HIDDEN
    tile = tiles.product(grad_hidden, rows, weight1_t, left, HIDDEN, CHANNELS, ROWS, COLS)
    inputs = tiles.load_tile(x + row * CHANNELS, rows, left, CHANNELS, ROWS, COLS)
    shortcut = tiles.load_tile(grad + row * CHANNELS, rows, left, CHANNELS, ROWS, COLS)
    unit, shortcut = (inputs.to(tl.float32) - mean) * scale, shortcut.to(tl.float32)
    if normed is not None:
        tiles.store_tile(normed + row * CHANNELS, rows, left, unit, CHANNELS)
    tiles.store_band_sums(bias2_sums, left, tl.load(keeps + image) * tl.sum(shortcut, 0), CHANNELS)
    tile = shortcut + scale * (tile - plain - unit * weighted)
    out += image * pixels * CHANNELS
    tiles.store_shifted(out, top, left, tile, pixels, width, step, CHANNELS, GROUP)
