"""The kernels as `torch.library` operators, which autograd and `torch.compile` can see.

One operator runs a whole stage, since with small batches Python's time per block counts.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..block_types import BlockWeights, ShiftSettings
from ..modes import compute_dtype, needs_grad, refuse_double_backward


def shift_blocks(
    x: Tensor, blocks: Sequence[BlockWeights], keeps: Sequence[Tensor | None], s: ShiftSettings
) -> Tensor:
    """Run a stage's blocks in the autocast type, or else in that of their weights.

    Args:
        x: A (N, H, W, C) map.
        blocks: Each block's parameters.
        keeps: Each block's drop-path factors, of shape (N, 1, 1, 1), or None for ones.
        s: The shift, and the norm's epsilon.
    """
    dtype = compute_dtype(blocks[0].fc1_weight)
    gain, offset, weight1, bias1, weight2, bias2 = map(torch.stack, zip(*blocks, strict=True))
    # The norm's weight and bias join fc1's here, where autograd finds their gradients.
    bias1 = bias1.float() + (weight1 * offset.float()[:, None]).sum(2)
    weight1 = weight1 * gain.float()[:, None]
    tensors = (x.to(dtype), weight1.to(dtype), bias1, weight2.to(dtype), bias2.float())
    kept = x.new_ones((x.shape[0], 1, 1, 1))
    factors = torch.stack([kept if keep is None else keep for keep in keeps]).flatten(1).float()
    return blocks_op(*tensors, factors, s.group, s.pixels, s.eps, needs_grad(*tensors))[0]


def image_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """GroupNorm with one group.

    Args:
        x: A (N, H, W, C) map in 16 bits.
        weight: Each channel's scale.
        bias: Each channel's offset.
        eps: Added to the variance.
    """
    return norm_op(x, weight.float(), bias.float(), eps)[0]


def _launch(name: str, first: Tensor, *rest: Any) -> Any:
    from . import launch

    dense = (a.contiguous() if isinstance(a, Tensor) else a for a in (first, *rest))
    with torch.cuda.device_of(first):  # Triton launches on the current device.
        return getattr(launch, name)(*dense)


@torch.library.custom_op("shiftvit_mm::shift_blocks", mutates_args=())
def blocks_op(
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
    """The output, each block's shifted input if `save`, and the moments of those inputs.

    Each parameter is stacked over the blocks. Weights have the dtype of `x`, and the rest fp32.
    """
    return _launch(
        "shift_blocks", x, weight1, bias1, weight2, bias2, keeps, group, shift, eps, save
    )


@torch.library.custom_op("shiftvit_mm::shift_blocks_backward", mutates_args=())
def _blocks_backward_op(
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
    saved = (inputs, moments, weight1, bias1, weight2, keeps)
    return _launch("shift_blocks_backward", grad, *saved, group, shift)


@torch.library.custom_op("shiftvit_mm::image_norm", mutates_args=())
def norm_op(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """The output, and each image's mean and reciprocal deviation."""
    return _launch("image_norm", x, weight, bias, eps)


@torch.library.custom_op("shiftvit_mm::image_norm_backward", mutates_args=())
def _norm_backward_op(
    grad: Tensor, x: Tensor, moments: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    return _launch("image_norm_backward", grad, x, moments, weight)


@blocks_op.register_fake
def _blocks_shapes(x: Tensor, weight1: Tensor, bias1: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    depth, save = weight1.shape[0], rest[-1]
    inputs = x.new_empty((depth if save else 0, *x.shape))
    return x.new_empty(x.shape), inputs, bias1.new_empty((depth, x.shape[0], 2))


@_blocks_backward_op.register_fake
def _blocks_grad_shapes(grad: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    weight1, bias1, weight2 = rest[2:5]
    grads = (like.new_empty(like.shape) for like in (grad, weight1, bias1, weight2))
    return *grads, bias1.new_empty(weight2.shape[:2])


@norm_op.register_fake
def _norm_shapes(x: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return x.new_empty(x.shape), weight.new_empty((x.shape[0], 2))


@_norm_backward_op.register_fake
def _norm_grad_shapes(
    grad: Tensor, x: Tensor, moments: Tensor, weight: Tensor
) -> tuple[Tensor, ...]:
    return tuple(like.new_empty(like.shape) for like in (x, weight, weight))


def _save_blocks(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    _, weight1, bias1, weight2, _, keeps, ctx.group, ctx.shift, _, _ = inputs
    ctx.save_for_backward(*output[1:], weight1, bias1, weight2, keeps)
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)  # Or autograd would fill zeros the size of all the inputs.


def _blocks_backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 10
    refuse_double_backward()
    return *_blocks_backward_op(grad, *ctx.saved_tensors, ctx.group, ctx.shift), *[None] * 5


def _save_norm(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(inputs[0], output[1], inputs[1])
    ctx.mark_non_differentiable(output[1])


def _norm_backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    refuse_double_backward()
    return *_norm_backward_op(grad, *ctx.saved_tensors), None


blocks_op.register_autograd(_blocks_backward, setup_context=_save_blocks)
norm_op.register_autograd(_norm_backward, setup_context=_save_norm)
