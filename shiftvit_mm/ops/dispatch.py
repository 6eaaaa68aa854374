"""The one place that chooses between the fast implementations and plain PyTorch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from . import maps
from .block_types import BlockWeights, ShiftSettings
from .cpu import norm, shift_blocks
from .kernels import operators
from .kernels.support import kernels_fit, wants_kernels
from .modes import compute_dtype, is_eager_cpu, needs_grad

# Takes a (N, H, W, C) map, which it leaves as it is, and for each block its weights and its
# drop-path factors. Returns the last block's output.
ShiftBlocks = Callable[
    [Tensor, Sequence[BlockWeights], Sequence[Tensor | None], ShiftSettings], Tensor
]

_CPU_DTYPES = (torch.float32, torch.bfloat16, torch.float64)


def _runs_on_cpu(x: Tensor, weight: Tensor) -> bool:
    return is_eager_cpu(x) and weight.is_cpu and compute_dtype(weight) in _CPU_DTYPES


def find_shift_blocks(x: Tensor, weight: Tensor, insist: bool = False) -> ShiftBlocks | None:
    """The fused shift blocks for this input, if any. impl='fused' insists on the GPU's kernels."""
    if wants_kernels(x, insist) and kernels_fit(x, weight, compute_dtype(weight)):
        return operators.shift_blocks
    return shift_blocks.shift_blocks if _runs_on_cpu(x, weight) else None


def image_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float, insist: bool = False) -> Tensor:
    if wants_kernels(x, insist) and kernels_fit(x, weight, x.dtype):
        return operators.image_norm(x, weight, bias, eps)
    if _runs_on_cpu(x, weight) and x.dtype in (weight.dtype, compute_dtype(weight)):
        return norm.image_norm(x, weight, bias, eps)
    return maps.image_norm(x, weight, bias, eps)


def is_cpu_inference(x: Tensor, *weights: Tensor) -> bool:
    """Whether work may be done a tile at a time, with nothing kept for a backward pass."""
    return _runs_on_cpu(x, weights[0]) and not needs_grad(x, *weights)
