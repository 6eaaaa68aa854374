"""The one place that chooses the device, the precision and every fast path."""

import os
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from ..compat.mmcv_ops import has_compiled_extension
from ..errors import UserError
from . import maps
from .block_types import BlockWeights, ShiftSettings
from .cpu import norm, shift_blocks
from .kernels import operators
from .kernels.checks import blocks_work, norm_works
from .kernels.support import allows_kernels, kernels_fit
from .modes import compute_dtype, full_precision, is_eager_cpu, needs_grad

# Takes a (N, H, W, C) map, which it leaves as it is, and for each block its weights and its
# drop-path factors. Returns the last block's output.
ShiftBlocks = Callable[
    [Tensor, Sequence[BlockWeights], Sequence[Tensor | None], ShiftSettings], Tensor
]

_CPU_DTYPES = (torch.float32, torch.bfloat16, torch.float64)


def select_device(name: str | torch.device | None = None) -> torch.device:
    """Return the device that `name` stands for, or refuse one that cannot be used.

    Args:
        name: Such as "cpu", "cuda:1" or "mps". None is an NVIDIA GPU if there is one, and else
            the CPU. Under a launcher, "cuda" is this process's own GPU.
    """
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if str(name) == "cuda" and (local_rank := os.environ.get("LOCAL_RANK")):
        name = f"cuda:{local_rank}"
    try:
        return torch.empty(0, device=name).device
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise UserError(f"Cannot use the device {name!r} ({reason}). Try 'cpu'.") from error


def training_dtype(
    device: torch.device, mixed_precision: bool | str, name: str | None = None
) -> torch.dtype | None:
    """Return the autocast type for training, or None for float32.

    Args:
        device: Where the model runs.
        mixed_precision: True, False, "gpu", or "native": also on a CPU with bfloat16 instructions.
        name: "float16" or "bfloat16", in place of the device's best.
    """
    if name not in (None, "float16", "bfloat16"):
        raise UserError(f"optim_wrapper.dtype is {name!r}. Give 'float16' or 'bfloat16'.")
    on_gpu = device.type == "cuda"
    is_native = on_gpu or (device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"))
    answers = {True: True, False: False, "gpu": on_gpu, "native": is_native}
    if mixed_precision not in answers:
        raise UserError(
            f"mixed_precision is {mixed_precision!r}. Set it to one of {list(answers)}."
        )
    if not answers[mixed_precision]:
        return None
    if name:
        return getattr(torch, name)
    if not on_gpu:
        return inference_dtype(device, amp=True)
    # mmcv's compiled ops have no bfloat16 kernels.
    has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bfloat16 and not has_compiled_extension() else torch.float16


def inference_dtype(device: torch.device, amp: bool | None) -> torch.dtype | None:
    """Return the autocast type for inference, or None for float32.

    Args:
        device: Where the model runs.
        amp: Whether to compute in 16 bits. None does so on an NVIDIA GPU.
    """
    if not (device.type == "cuda" if amp is None else amp):
        return None
    # float16 rounds less, but few CPUs have instructions for it.
    return torch.bfloat16 if device.type == "cpu" else torch.float16


def autocast(device: torch.device, dtype: torch.dtype | None) -> torch.autocast:
    """Compute in `dtype` on `device`. None turns autocast off."""
    return full_precision(device) if dtype is None else torch.autocast(device.type, dtype)


def takes_kernel(works: Callable[..., bool], x: Tensor, *constants: Hashable) -> bool:
    """Whether to call a kernel's `torch.library` operator, rather than its plain fallback.

    `meta` tensors always take the operator, since a fallback may read values.

    Args:
        works: The kernel's first-use check, decorated with `kernels.guard.guard`.
        x: An input of the kernel.
        constants: The check's arguments after the device.
    """
    return x.is_meta or (allows_kernels(x) and works(x.device, *constants))


def _runs_on_cpu(x: Tensor, weight: Tensor) -> bool:
    return is_eager_cpu(x) and weight.is_cpu and compute_dtype(weight) in _CPU_DTYPES


def find_shift_blocks(x: Tensor, weight: Tensor, group: int) -> ShiftBlocks | None:
    """Return the fused shift blocks for this input, or None where plain PyTorch must run.

    Args:
        x: The (N, H, W, C) input of the first block.
        weight: The weight of its fc1.
        group: How many channels move in each direction.
    """
    if allows_kernels(x) and kernels_fit(x, weight, dtype := compute_dtype(weight)):
        hidden, channels = weight.shape
        if blocks_work(x.device, dtype, int(channels), int(hidden), group):
            return operators.shift_blocks
    return shift_blocks.shift_blocks if _runs_on_cpu(x, weight) else None


def is_gpu_float32(x: Tensor, weight: Tensor) -> bool:
    """Whether only float32 keeps the GPU's kernels from running, as when 16 bits overflowed."""
    return allows_kernels(x) and compute_dtype(weight) == torch.float32


def image_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """GroupNorm with one group, on a (N, H, W, C) map, by the fastest path that can run."""
    if (
        allows_kernels(x)
        and kernels_fit(x, weight, x.dtype)
        and norm_works(x.device, x.dtype, int(weight.shape[0]))
    ):
        return operators.image_norm(x, weight, bias, eps)
    if _runs_on_cpu(x, weight) and x.dtype in (weight.dtype, compute_dtype(weight)):
        return norm.image_norm(x, weight, bias, eps)
    return maps.image_norm(x, weight, bias, eps)


def is_cpu_inference(x: Tensor, *weights: Tensor) -> bool:
    """Whether work may be done a tile at a time, with nothing kept for a backward pass."""
    return _runs_on_cpu(x, weights[0]) and not needs_grad(x, *weights)


def describe_kernels(device: torch.device, dtype: torch.dtype | None) -> str:
    """Say in a few words what a default ShiftViT's blocks would run on.

    Args:
        device: Where the model runs.
        dtype: The autocast type, or None for float32.
    """
    # The sizes of Shift-T's first stage.
    x, weight = torch.empty(1, 1, 1, 96, device=device), torch.empty(192, 96, device=device)
    with autocast(device, dtype):
        found = find_shift_blocks(x, weight, group=8)
    if found is None:
        return "plain PyTorch"
    return "Triton kernels" if found is operators.shift_blocks else "fused CPU blocks"
