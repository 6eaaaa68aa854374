"""Linear layers and MLPs on their own, for Swin and for the shift block's ablations."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from ..maps import round_up
from ..modes import compute_dtype, needs_grad
from . import matmul, memory

_LARGE_WEIGHT = 2**21


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    rows = x.reshape(-1, x.shape[-1]).contiguous()
    product = _Linear.apply if needs_grad(x, weight, bias) else matmul.linear
    return product(rows, weight, bias).view(*x.shape[:-1], -1)


def mlp(
    x: Tensor, fc1_weight: Tensor, fc1_bias: Tensor, fc2_weight: Tensor, fc2_bias: Tensor
) -> Tensor:
    """`fc2(gelu(fc1(x)))` without gradients. The hidden tensor never exists whole."""
    dtype = compute_dtype(fc1_weight)
    rows = x.reshape(-1, x.shape[-1]).contiguous()
    fc1_weight, fc1_bias, fc2_weight, fc2_bias = (
        tensor.to(dtype) for tensor in (fc1_weight, fc1_bias, fc2_weight, fc2_bias)
    )
    out = memory.empty((len(rows), len(fc2_bias)), dtype)
    # oneDNN packs the weights again for each tile, so large ones want fewer, taller tiles.
    stretch = 3 if fc1_weight.numel() >= _LARGE_WEIGHT else 1
    for span in memory.spans(len(rows), fc1_bias.nbytes // stretch):
        hidden = matmul.linear(rows[span].to(dtype), fc1_weight, fc1_bias, gelu=True)
        out[span] = matmul.linear(hidden, fc2_weight, fc2_bias)
    return out.view(*x.shape[:-1], -1)


def in_bands(layer: Callable[[Tensor], Tensor], x: Tensor, stride: int) -> Tensor:
    """Apply a layer that maps each patch of `stride` pixels to one, without gradients."""
    count, height = x.shape[0], round_up(x.shape[1], stride) // stride
    bands = list(memory.spans(height, 2 * x[:, :stride].nbytes))
    if len(bands) == 1:
        return layer(x)
    parts = (layer(x[:, band.start * stride : band.stop * stride]) for band in bands)
    first = next(parts)
    out = memory.empty((count, height, *first.shape[2:]), first.dtype)
    for band, part in zip(bands, chain([first], parts), strict=True):
        out[:, band] = part
    return out


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        # Autograd forbids in-place work on a view made in here. Detached, it counts as none.
        return matmul.linear(rows, weight, bias).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        wants_rows, wants_weight, wants_bias = ctx.needs_input_grad
        if torch.is_grad_enabled():  # A second derivative needs operators that autograd knows.
            return grad @ weight, grad.t() @ rows, grad.sum(0) if wants_bias else None
        grad = grad.contiguous()
        grad_weight = grad_bias = None
        if wants_weight or wants_bias:
            grad_weight, grad_bias = matmul.parameter_grads(grad, rows)
        grad_rows = matmul.linear(grad, weight.t()) if wants_rows else None
        return grad_rows, grad_weight, grad_bias if wants_bias else None
