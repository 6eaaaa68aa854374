"""`F.linear`, at the processor's full matrix rate."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .cpu import dense
from .modes import compute_dtype, is_eager_cpu, needs_grad


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if is_eager_cpu(x) and x.dtype == weight.dtype == compute_dtype(weight):
        # In bf16, F.linear's backward pass reaches oneDNN by itself.
        is_bf16_inference = x.dtype == torch.bfloat16 and not needs_grad(x, weight, bias)
        if x.dtype == torch.float32 or is_bf16_inference:
            return dense.linear(x, weight, bias)
    return F.linear(x, weight, bias)
