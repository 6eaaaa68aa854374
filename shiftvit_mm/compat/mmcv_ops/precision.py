"""The type in which the ops compute."""

import torch
from torch import Tensor


def at_least_float32(tensor: Tensor) -> Tensor:
    """Widen a 16-bit tensor to float32, and leave float64 as it is.

    Args:
        tensor: A floating-point tensor.
    """
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
