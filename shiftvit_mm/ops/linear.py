"""`F.linear`, at the processor's full matrix rate."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .cpu import dense
from .modes import compute_dtype, is_eager_cpu


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # In bf16, F.linear reaches oneDNN by itself.
    if is_eager_cpu(x) and x.dtype == compute_dtype(weight) == torch.float32:
        return dense.linear(x, weight, bias)
    return F.linear(x, weight, bias)
