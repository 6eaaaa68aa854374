"""Tile sizes, buffers and launches. Tile sizes follow from the channels alone."""

import torch
from torch import Tensor

from . import block_backward, block_forward, norm

# These sizes come from the compiler's reports, and no timing has yet confirmed them. They avoid
# spills, and try to fit two programs on a multiprocessor (128 registers at 8 warps).
_COLS = 128
_BACKWARD_COLS = 64
_NORM_ROWS = 64
# The widths at which `whole_block` holds every channel in registers, and its COLS for each.
_WHOLE_BLOCK_COLS = {96: 64, 128: 64, 192: 128}
_CHUNK = 32


class _Tiling:
    """A (N, H, W, C) map cut into bands of pixels, none of which spans two images."""

    def __init__(self, x: Tensor, rows: int | None = None) -> None:
        count, self.height, self.width, self.channels = x.shape
        self.x, self.pixels = x, self.height * self.width
        # Wide maps have few pixels: 49 in the last stage at 224x224.
        warps = 8 if self.channels < 768 else 4
        rows = rows or 16 * warps
        self.bands = count * -(-self.pixels // rows)
        self.options = dict(CHANNELS=self.channels, ROWS=rows, num_warps=warps)

    def grid(self, columns: int, per_tile: int) -> tuple[int]:
        return (self.bands * -(-columns // per_tile),)

    def steps(self, pixels: int) -> int:
        """A shift that empties the map as `pixels` would, without overflowing an offset."""
        return min(pixels, max(self.height, self.width))

    def floats(self, *shape: int) -> Tensor:
        return self.x.new_empty(shape, dtype=torch.float32)


def shift_blocks(
    x: Tensor,
    weight1: Tensor,
    bias1: Tensor,
    weight2: Tensor,
    bias2: Tensor,
    keeps: Tensor,
    group: int,
    shift: int,
    eps: float,
    save: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    t = _Tiling(x)
    depth, units, channels = weight1.shape
    is_whole, cols = channels in _WHOLE_BLOCK_COLS, _WHOLE_BLOCK_COLS.get(channels, _COLS)
    grid, hidden_grid, shift = t.grid(channels, cols), t.grid(units, cols), t.steps(shift)
    options = t.options | dict(COLS=cols)
    inputs, moments = x.new_empty((depth if save else 0, *x.shape)), t.floats(depth, len(x), 2)
    parts, next_parts = t.floats(*grid, 3), t.floats(*grid, 3)
    hidden = None if is_whole else x.new_empty((*x.shape[:3], units))
    row_sums = weight1.sum(2, dtype=torch.float32)
    slots = iter(inputs.unbind())

    def next_map() -> Tensor:
        slot = next(slots, None)
        return x.new_empty(x.shape) if slot is None else slot

    out = next_map()
    block_forward.enter[grid](x, out, parts, t.pixels, t.width, shift, GROUP=group, **options)
    options["HIDDEN"] = units
    steps = [shift] * (depth - 1) + [0]
    for step, *fc1, w2, b2, keep in zip(
        steps, moments, weight1, bias1, row_sums, weight2, bias2, keeps, strict=True
    ):
        x, out = out, next_map()
        fc2 = (w2, b2, keep, out, next_parts, t.pixels, t.width, step)
        if is_whole:
            block_forward.whole_block[(t.bands,)](
                x, parts, *fc1, *fc2, eps, GROUP=group, CHUNK=_CHUNK, num_stages=2, **options
            )
        else:
            block_forward.first_product[hidden_grid](
                x, parts, *fc1, hidden, t.pixels, eps, **options
            )
            block_forward.second_product[grid](x, hidden, *fc2, GROUP=group, **options)
        parts, next_parts = next_parts, parts
    return out, inputs, moments


def shift_blocks_backward(
    grad: Tensor,
    inputs: Tensor,
    moments: Tensor,
    weight1: Tensor,
    bias1: Tensor,
    weight2: Tensor,
    keeps: Tensor,
    group: int,
    shift: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    t = _Tiling(grad)
    depth, units, channels = weight1.shape
    grid, hidden_grid = t.grid(channels, _BACKWARD_COLS), t.grid(units, _BACKWARD_COLS)
    options = t.options | dict(HIDDEN=units, COLS=_BACKWARD_COLS)
    unshift = (t.pixels, t.width, -t.steps(shift))
    hidden, grad_hidden, normed = (
        grad.new_empty((len(grad) * t.pixels, columns)) for columns in (units, units, channels)
    )
    parts = t.floats(*hidden_grid, 2)
    grad_weight1, grad_weight2 = weight1.new_empty(weight1.shape), weight2.new_empty(weight2.shape)
    bias1_sums, bias2_sums = t.floats(depth, t.bands, units), t.floats(depth, t.bands, channels)
    row_sums = weight1.sum(2, dtype=torch.float32)
    weight1_t, weight2_t = weight1.mT.contiguous(), weight2.mT.contiguous()

    for i in reversed(range(depth)):
        x, moment, keep, out = inputs[i], moments[i], keeps[i], grad.new_empty(grad.shape)
        weights = (weight1[i], bias1[i], row_sums[i], weight2_t[i], keep)
        block_backward.hidden_grad[hidden_grid](
            x,
            grad,
            moment,
            *weights,
            hidden,
            grad_hidden,
            bias1_sums[i],
            parts,
            t.pixels,
            **options,
        )
        reads = (x, grad, grad_hidden, moment, parts, weight1_t[i], keep)
        block_backward.input_grad[grid](
            *reads, normed, out, bias2_sums[i], *unshift, GROUP=group, **options
        )
        torch.mm(grad_hidden.t(), normed, out=grad_weight1[i])
        torch.mm(grad.view(-1, channels).t(), hidden, out=grad_weight2[i])
        grad = out
    return grad, grad_weight1, bias1_sums.sum(1), grad_weight2, bias2_sums.sum(1)


def image_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    t = _Tiling(x, _NORM_ROWS)
    grid, options = t.grid(t.channels, _COLS), t.options | dict(COLS=_COLS)
    out, moments, parts = x.new_empty(x.shape), t.floats(len(x), 2), t.floats(*grid, 3)
    norm.measure[grid](x, parts, t.pixels, **options)
    norm.normalise[grid](x, parts, moments, weight, bias, out, t.pixels, eps, **options)
    return out, moments


def image_norm_backward(
    grad: Tensor, x: Tensor, moments: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    t = _Tiling(x, _NORM_ROWS)
    grid, options = t.grid(t.channels, _COLS), t.options | dict(COLS=_COLS)
    out, parts, sums = x.new_empty(x.shape), t.floats(*grid, 2), t.floats(2, t.bands, t.channels)
    norm.measure_grad[grid](x, grad, moments, weight, *sums, parts, t.pixels, **options)
    norm.normalise_grad[grid](x, grad, moments, parts, weight, out, t.pixels, **options)
    return out, sums[0].sum(0), sums[1].sum(0)
