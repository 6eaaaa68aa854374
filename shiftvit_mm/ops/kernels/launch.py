"""Buffers and launches."""

import torch
from torch import Tensor

from . import block_backward, block_forward, norm, tiling
from .sums import MAX_PARTS
from .tiling import Tiling


def _floats(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float32)


def _new_parts(x: Tensor, tiles: Tiling) -> Tensor:
    """Room for each program's part of two sums over its image."""
    return _floats(x, len(x), tiles.grid[0] // len(x), 2)


def _with_count(parts: Tensor) -> tuple[Tensor, int]:
    """Every program adds up its image's parts. If they are many, one launch does so beforehand."""
    if parts.shape[1] > MAX_PARTS.value:
        parts = parts.sum(1, keepdim=True)
    return parts, parts.shape[1]


def _geometry(x: Tensor, shift: int) -> tuple[int, int, int]:
    """The pixels, the width, and `shift` cut to the map's size, so that no offset overflows."""
    _, height, width, _ = x.shape
    return height * width, width, min(shift, max(height, width))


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
    depth, units, _ = weight1.shape
    pixels, width, shift = _geometry(x, shift)
    inputs = x.new_empty((depth if save else 0, *x.shape))
    moments, pivots = _floats(x, depth, len(x), 2), _floats(x, len(x), 2)
    row_sums = weight1.sum(2, dtype=torch.float32)
    slots = iter(inputs.unbind())

    def next_map() -> Tensor:
        slot = next(slots, None)
        return x.new_empty(x.shape) if slot is None else slot

    tiles = tiling.for_norm(x)
    out, parts = next_map(), _new_parts(x, tiles)
    block_forward.shift_input[tiles.grid](
        x, pivots, out, parts, pixels, width, shift, GROUP=group, **tiles.options
    )

    first, last = tiling.for_forward(x, units)
    hidden = None if first is None else x.new_empty((*x.shape[:3], units))
    options = last.options | dict(GROUP=group)
    steps = [shift] * (depth - 1) + [0]
    for step, moment, w1, b1, row_sum, w2, b2, keep in zip(
        steps, moments, weight1, bias1, row_sums, weight2, bias2, keeps, strict=True
    ):
        fc1 = (*_with_count(parts), pivots, moment, w1, b1, row_sum, eps)
        x, out, parts, pivots = out, next_map(), _new_parts(x, last), moment
        fc2 = (w2, b2, keep, out, parts, pixels, width, step)
        if first is None:
            block_forward.whole_block[last.grid](x, *fc1, *fc2, **options)
        else:
            block_forward.first_product[first.grid](x, *fc1, hidden, pixels, **first.options)
            block_forward.second_product[last.grid](x, hidden, moment, *fc2, **options)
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
    depth, units, channels = weight1.shape
    pixels, width, shift = _geometry(grad, shift)
    first, last = tiling.for_backward(grad, units)
    grad_hidden, parts = grad.new_empty((len(grad) * pixels, units)), _new_parts(grad, first)
    grad_weight1, grad_weight2 = weight1.new_empty(weight1.shape), weight2.new_empty(weight2.shape)
    bias1_sums = _floats(grad, depth, first.bands, units)
    bias2_sums = _floats(grad, depth, last.bands, channels)
    row_sums = weight1.sum(2, dtype=torch.float32)
    weight1_t, weight2_t = weight1.mT.contiguous(), weight2.mT.contiguous()
    sums_on_chip = channels in tiling.WEIGHT_GRADS_WIDTHS
    if sums_on_chip:
        weight_sums, totals = (_floats(grad, n, 2, units, channels) for n in (first.bands, depth))
    else:
        hidden, normed = (grad.new_empty((len(grad_hidden), n)) for n in (units, channels))

    for i in reversed(range(depth)):
        x, moment, keep, out = inputs[i], moments[i], keeps[i], grad.new_empty(grad.shape)
        reads = (x, grad, moment, weight1[i], bias1[i], row_sums[i], weight2_t[i], keep)
        writes = (grad_hidden, bias1_sums[i], parts)
        if sums_on_chip:
            block_backward.weight_grads[first.grid](
                *reads, *writes, pixels, weight_sums, **first.options
            )
        else:
            block_backward.hidden_grad[first.grid](*reads, *writes, pixels, hidden, **first.options)
        block_backward.input_grad[last.grid](
            *(x, grad, grad_hidden, moment, *_with_count(parts), weight1_t[i], keep),
            *(None if sums_on_chip else normed, out, bias2_sums[i], pixels, width, -shift),
            GROUP=group,
            **last.options,
        )
        if sums_on_chip:
            torch.sum(weight_sums, 0, out=totals[i])
        else:
            torch.mm(grad_hidden.t(), normed, out=grad_weight1[i])
            torch.mm(grad.view(-1, channels).t(), hidden, out=grad_weight2[i])
        grad = out
    if sums_on_chip:
        grad_weight1.copy_(totals[:, 0])
        grad_weight2.copy_(totals[:, 1].mT)
    return grad, grad_weight1, bias1_sums.sum(1), grad_weight2, bias2_sums.sum(1)


def image_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    tiles, pixels = tiling.for_norm(x), x.shape[1] * x.shape[2]
    out, parts = x.new_empty(x.shape), _new_parts(x, tiles)
    moments, pivots = _floats(x, len(x), 2), _floats(x, len(x), 2)
    norm.norm_moments[tiles.grid](x, pivots, parts, pixels, **tiles.options)
    norm.norm_output[tiles.grid](
        x, *_with_count(parts), pivots, moments, weight, bias, out, pixels, eps, **tiles.options
    )
    return out, moments


def image_norm_backward(
    grad: Tensor, x: Tensor, moments: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    tiles, pixels = tiling.for_norm(x), x.shape[1] * x.shape[2]
    out, parts = x.new_empty(x.shape), _new_parts(x, tiles)
    sums = _floats(x, 2, tiles.bands, x.shape[3])
    norm.norm_grad_sums[tiles.grid](x, grad, moments, weight, *sums, parts, pixels, **tiles.options)
    norm.norm_input_grad[tiles.grid](
        x, grad, moments, *_with_count(parts), weight, out, pixels, **tiles.options
    )
    return out, sums[0].sum(0), sums[1].sum(0)
