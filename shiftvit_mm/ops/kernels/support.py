"""Where the kernels can run, and whether they are the default there."""

import os
from importlib.util import find_spec

import torch
from torch import Tensor

from ..modes import is_exporting, needs_plain_ops

# Whether impl='auto' takes the kernels. Set it once `shiftvit-mm check_gpu` has passed on a GPU.
CHOSEN_BY_AUTO = False

# The A100 and the H100 families. The tests compile the kernels for these alone.
CAPABILITIES = ((8, 0), (9, 0))
_MAX_SIDE = 2**15  # A shifted pixel's index in its image has 32 bits.
HAS_TRITON = find_spec("triton") is not None
_IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
# Triton's interpreter multiplies the bits of a bf16 number as an integer.
DTYPES = (torch.float16,) if _IS_INTERPRETED else (torch.bfloat16, torch.float16)


def is_supported(device: torch.device) -> bool:
    if not HAS_TRITON:
        return False
    if device.type != "cuda" or torch.version.hip:
        return _IS_INTERPRETED and device.type == "cpu"
    properties = torch.cuda.get_device_properties(device)
    return (properties.major, properties.minor) in CAPABILITIES


def wants_kernels(x: Tensor, require_fused: bool) -> bool:
    """Whether the device and the way that torch is running allow them. impl='fused' insists."""
    return (
        (require_fused or CHOSEN_BY_AUTO)
        and is_supported(x.device)
        and not _needs_plain_operators()
    )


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
