"""A run of shift blocks at the cost of their matrix products and little else.

Inference works in place on one copy of the input. Training keeps each block's shifted input and
pre-activation, and recomputes the norm and the GELU.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..block_types import BlockWeights, ShiftSettings
from ..modes import compute_dtype, needs_grad, refuse_double_backward
from . import matmul, memory, norm

_PER_BLOCK = len(BlockWeights._fields)


class _Saved(NamedTuple):
    """What one block keeps for the backward pass."""

    shifted: Tensor
    pre_activation: Tensor
    statistics: Tensor


class _Shifter:
    """Shifts maps of one shape in place, through a zero-bordered copy of the moving channels."""

    def __init__(self, like: Tensor, settings: ShiftSettings, backward: bool = False) -> None:
        count, height, width, channels = like.shape
        group, border = settings.group, settings.pixels
        shape = (count, height + 2 * border, width + 2 * border, 4 * group)
        padded = memory.empty(shape, like.dtype).zero_()
        strides = padded.stride()

        def window(first_channel: int, channels: int, down: int, right: int) -> Tensor:
            start = (border + down) * strides[1] + (border + right) * strides[2] + first_channel
            return padded.as_strided((count, height, width, channels), strides, start)

        step = -border if backward else border
        offsets = ((0, step), (0, -step), (step, 0), (-step, 0))
        self.sizes = [group] * 4 + [channels - 4 * group]
        self.centre = window(0, 4 * group, 0, 0)
        self.sources = [window(i * group, group, *at) for i, at in enumerate(offsets)]

    def __call__(self, x: Tensor) -> None:
        self.centre.copy_(x.narrow(3, 0, self.centre.shape[3]))
        for target, source in zip(x.split_with_sizes(self.sizes, 3), self.sources, strict=False):
            target.copy_(source)


def shift_blocks(
    x: Tensor, blocks: Sequence[BlockWeights], keeps: Sequence[Tensor | None], s: ShiftSettings
) -> Tensor:
    parameters = [tensor for block in blocks for tensor in block]
    dtype = compute_dtype(blocks[0].fc1_weight)
    with torch.autocast("cpu", enabled=False):
        if needs_grad(x, *parameters):
            return _Training.apply(x.to(dtype), keeps, s, *parameters)
        with torch.no_grad():
            x = memory.empty(x.shape, dtype).copy_(x)
            shift = _Shifter(x, s)
            for block, keep in zip(blocks, keeps, strict=True):
                shift(x)
                _add_branch(x, block, keep, s.eps)
            return x


def _add_branch(
    x: Tensor, block: BlockWeights, keep: Tensor | None, eps: float, saved: _Saved | None = None
) -> None:
    """Add `keep * mlp(norm(x))` to `x` in place."""
    rows = x.view(-1, x.shape[3])
    fc1_weight, fc1_bias, fc2_weight, fc2_bias = (tensor.to(x.dtype) for tensor in block[2:])
    for tile in norm.normed_tiles(x, block.norm_weight, block.norm_bias, eps, fc1_bias.numel()):
        if saved is not None:
            saved.shifted.view_as(rows)[tile.pixels] = rows[tile.pixels]
            norm.record_statistics(saved.statistics, tile)
        if _is_dropped(tile, keep):
            continue
        hidden = matmul.linear(tile.normed, fc1_weight, fc1_bias, gelu=saved is None)
        if saved is not None:
            saved.pre_activation[tile.pixels] = hidden
            torch.ops.aten.gelu_.default(hidden)
        if keep is None:
            matmul.add_linear(rows[tile.pixels], hidden, fc2_weight, fc2_bias)
        else:
            branch = matmul.linear(hidden, fc2_weight, fc2_bias)
            rows[tile.pixels].add_(_scale(branch, keep[tile.images]))


def _is_dropped(tile: norm.Tile, keep: Tensor | None) -> bool:
    return keep is not None and not keep[tile.images].any()


def _scale(rows: Tensor, keep: Tensor) -> Tensor:
    return (rows.view(len(keep), -1) * keep.view(-1, 1).to(rows.dtype)).view(rows.shape)


def _branch_backward(
    grad: Tensor,
    scratch: Tensor,
    block: BlockWeights,
    keep: Tensor | None,
    eps: float,
    saved: _Saved,
) -> list[Tensor]:
    """Add the branch's share to `grad` in place, and return the parameters' gradients."""
    fc1_weight, fc2_weight = block.fc1_weight.to(grad.dtype), block.fc2_weight.to(grad.dtype)
    width, channels = fc1_weight.shape
    grads, grads_normed = grad.view(-1, channels), scratch.view(-1, channels)
    totals: list[Tensor] = []
    for tile in norm.normed_tiles(saved.shifted, block.norm_weight, block.norm_bias, eps, width):
        if _is_dropped(tile, keep):
            grads_normed[tile.pixels] = 0
            continue
        grad_branch, pre_activation = grads[tile.pixels], saved.pre_activation[tile.pixels]
        if keep is not None:
            grad_branch = _scale(grad_branch, keep[tile.images])
        fc2_grads = matmul.parameter_grads(grad_branch, F.gelu(pre_activation))
        grad_hidden = matmul.linear(grad_branch, fc2_weight.t())
        torch.ops.aten.gelu_backward.grad_input(grad_hidden, pre_activation, grad_input=grad_hidden)
        parts = (*matmul.parameter_grads(grad_hidden, tile.normed), *fc2_grads)
        grads_normed[tile.pixels] = matmul.linear(grad_hidden, fc1_weight.t())
        if totals:
            for total, part in zip(totals, parts, strict=True):
                total.add_(part)
        else:
            totals = [norm.upcast(part) for part in parts]
    if not totals:
        return [torch.zeros_like(parameter) for parameter in block]
    grad_x, *norm_grads = norm.norm_backward(
        scratch, saved.shifted, block.norm_weight, *saved.statistics
    )
    grad.add_(grad_x)
    return norm_grads + totals


def _regroup(parameters: Sequence[Tensor]) -> list[BlockWeights]:
    starts = range(0, len(parameters), _PER_BLOCK)
    return [BlockWeights(*parameters[start : start + _PER_BLOCK]) for start in starts]


class _Training(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        keeps: Sequence[Tensor | None],
        settings: ShiftSettings,
        *parameters: Tensor,
    ) -> Tensor:
        blocks = _regroup(parameters)
        depth, width = len(blocks), len(blocks[0].fc1_bias)
        # One allocation for all blocks is large enough for huge pages even in a small model.
        saved = _Saved(
            memory.empty((depth, *x.shape), x.dtype),
            memory.empty((depth, x.shape[:3].numel(), width), x.dtype),
            norm.empty_statistics(x, depth),
        )
        x = memory.empty(x.shape, x.dtype).copy_(x)
        shift = _Shifter(x, settings)
        for block, keep, own in zip(blocks, keeps, map(_Saved, *saved), strict=True):
            shift(x)
            _add_branch(x, block, keep, settings.eps, own)
        ctx.save_for_backward(*saved, *parameters)
        ctx.keeps, ctx.settings = keeps, settings
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        refuse_double_backward()
        shifted, pre_activation, statistics, *parameters = ctx.saved_tensors
        grad = memory.empty(grad.shape, shifted.dtype).copy_(grad)
        scratch = memory.empty(grad.shape, grad.dtype)
        unshift = _Shifter(grad, ctx.settings, backward=True)
        saved = map(_Saved, shifted, pre_activation, statistics)
        steps = list(zip(_regroup(parameters), ctx.keeps, saved, strict=True))
        grads: list[Tensor] = []
        with torch.autocast("cpu", enabled=False):
            for block, keep, own in reversed(steps):
                grads[:0] = _branch_backward(grad, scratch, block, keep, ctx.settings.eps, own)
                unshift(grad)
        return grad, None, None, *grads
