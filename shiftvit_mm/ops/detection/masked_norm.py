"""Batch norm whose statistics leave out the padding among the RoIs."""

from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from ..modes import refuse_double_backward


def masked_batch_norm(norm: Any, valid: Tensor, x: Tensor) -> Tensor:
    """What `norm`, in training, gives for `x[valid]`, with finite values in the other rows.

    Args:
        norm: A batch norm, whose running statistics are updated. `SyncBatchNorm` stays in sync.
        valid: (R,) booleans. The other rows of the result must get no gradient.
        x: (R, C, H, W).
    """
    with torch.no_grad():
        # A variance could overflow float16.
        stds, means = (each.double() for each in torch.std_mean(x, (2, 3), correction=0))
        # In float64, a difference of raw moments loses nothing that float32 holds.
        moments = torch.stack([torch.ones_like(means), means, stds.square() + means.square()])
        rois, sums, squares = _sum_over_processes(norm, moments.where(valid[:, None], 0).sum(1))
        mean = sums / rois.clamp(min=1)
        variance = (squares / rois.clamp(min=1) - mean.square()).clamp(min=0)
        dtype = torch.promote_types(x.dtype, torch.float32)
        mean, variance, count = (t.to(dtype) for t in (mean, variance, rois * x[0, 0].numel()))
        if norm.track_running_stats:
            norm.num_batches_tracked += 1
            momentum = 1 / norm.num_batches_tracked if norm.momentum is None else norm.momentum
            share = (count > 0).to(dtype) * momentum
            norm.running_mean.lerp_(mean, share)
            norm.running_var.lerp_(variance * count / (count - 1).clamp(min=1), share)
    return _Normalize.apply(x, norm.weight, norm.bias, mean, variance, count, valid, norm)


class _Normalize(torch.autograd.Function):
    """Only `x` is kept for the backward pass, in its own 16 bits."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor | None, bias: Tensor | None, *rest: Any) -> Any:
        mean, variance, count, valid, ctx.norm = rest
        ctx.save_for_backward(x, weight, mean, variance, count, valid)
        return F.batch_norm(x, mean, variance, weight, bias, eps=ctx.norm.eps)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        refuse_double_backward()
        x, weight, mean, variance, count, valid = ctx.saved_tensors
        unit = F.batch_norm(x, mean, variance, eps=ctx.norm.eps)
        own = torch.stack([t.sum((0, 2, 3), dtype=mean.dtype) for t in (grad * unit, grad)])
        slope, offset = (_sum_over_processes(ctx.norm, own) / count.clamp(min=1))[..., None, None]
        scale = (variance + ctx.norm.eps).rsqrt() * (1 if weight is None else weight)
        grad_x = (grad - offset).addcmul_(unit, slope, value=-1)
        grad_x *= (valid[:, None] * scale)[..., None, None]
        grad_weight, grad_bias = (None, None) if weight is None else own
        return grad_x, grad_weight, grad_bias, *[None] * 5


def _sum_over_processes(norm: nn.Module, values: Tensor) -> Tensor:
    if isinstance(norm, nn.SyncBatchNorm) and dist.is_available() and dist.is_initialized():
        values = values.clone()
        dist.all_reduce(values, group=norm.process_group)
    return values
