"""torch's `SyncBatchNorm` refuses the CPU."""

from typing import Any

import torch
import torch.distributed
from torch import Tensor, nn


class _AllReduceSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _AllReduceSum.apply(grad)


class CpuSyncBatchNorm(nn.BatchNorm2d):
    """Batch norm over the images of all gloo processes."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        values = x.to(torch.promote_types(x.dtype, torch.float32))
        axes = (0, 2, 3)
        local_count = values.new_tensor([x.numel() // self.num_features])
        sums = _AllReduceSum.apply(torch.cat([values.sum(axes), local_count]))
        count = sums[-1].detach()
        mean = sums[:-1] / count
        centred = values - mean[:, None, None]
        variance = _AllReduceSum.apply(centred.square().sum(axes)) / count
        self._update_running_stats(mean.detach(), variance.detach() * count / (count - 1))
        normed = centred * torch.rsqrt(variance + self.eps)[:, None, None]
        if self.affine:
            normed = normed * self.weight[:, None, None] + self.bias[:, None, None]
        return normed.to(x.dtype)

    def _update_running_stats(self, mean: Tensor, variance: Tensor) -> None:
        if self.running_mean is None or self.running_var is None:
            return
        assert self.num_batches_tracked is not None
        self.num_batches_tracked += 1
        momentum = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean, momentum)
        self.running_var.lerp_(variance, momentum)


def with_cpu_sync_batch_norm(module: nn.Module) -> nn.Module:
    """Replace each `SyncBatchNorm` in `module`, keeping its tensors.

    Args:
        module: A model, which is changed in place, or a `SyncBatchNorm` itself.
    """
    if isinstance(module, nn.SyncBatchNorm):
        norm = CpuSyncBatchNorm(module.num_features)
        vars(norm).update(vars(module))
        return norm
    for name, child in module.named_children():
        module.add_module(name, with_cpu_sync_batch_norm(child))
    return module
