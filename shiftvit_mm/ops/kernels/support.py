"""Where the kernels can run."""

import os
from importlib.util import find_spec

import torch
from torch import Tensor

from ..modes import is_exporting, needs_plain_ops

_MIN_CAPABILITY = 8  # Ampere, the first with bf16 tensor cores.
_MAX_SIDE = 2**15  # A shifted pixel's index in its image has 32 bits.
HAS_TRITON = find_spec("triton") is not None
_IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
# Triton's interpreter multiplies the bits of a bf16 number as an integer.
DTYPES = (torch.float16,) if _IS_INTERPRETED else (torch.bfloat16, torch.float16)


def is_supported(device: torch.device) -> bool:
    """Whether Triton is installed and can run the kernels on `device`."""
    if not HAS_TRITON:
        return False
    if device.type != "cuda" or torch.version.hip:
        return _IS_INTERPRETED and device.type == "cpu"
    return torch.cuda.get_device_properties(device).major >= _MIN_CAPABILITY


def allows_kernels(x: Tensor) -> bool:
    """Whether the device, and the way that torch is running, allow them."""
    return is_supported(x.device) and not _needs_plain_operators()


def kernels_fit(x: Tensor, weight: Tensor, dtype: torch.dtype) -> bool:
    """Whether the kernels can compute this (N, H, W, C) map in `dtype`."""
    return (
        dtype in DTYPES
        and x.device == weight.device
        and x.shape[3] == weight.shape[-1]
        and x.numel() > 0
        and x.shape[1] < _MAX_SIDE
        and x.shape[2] < _MAX_SIDE
    )


def _needs_plain_operators() -> bool:
    """`torch.compile` takes our operators. Exporters, FLOP counters and `torch.func` do not."""
    return is_exporting() if torch.compiler.is_compiling() else needs_plain_ops()
