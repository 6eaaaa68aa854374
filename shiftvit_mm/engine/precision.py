"""Which number format a run computes in."""

import torch
from mmengine import Config
from mmengine.device import get_device

from ..compat.mmcv_ops import has_compiled_extension
from ..errors import UserError


def training_dtype(cfg: Config) -> torch.dtype | None:
    """The type that `cfg.mixed_precision` asks for, or None for float32.

    It is True, False, "gpu" (the default), or "native": also on a CPU with bfloat16 instructions.
    """
    stock_amp = cfg.optim_wrapper.get("type") == "AmpOptimWrapper"
    wish = cfg.get("mixed_precision", stock_amp or "gpu")
    on_gpu = get_device() == "cuda"
    answers = {True: True, False: False, "gpu": on_gpu, "native": on_gpu or _cpu_has_bfloat16()}
    if wish not in answers:
        raise UserError(f"mixed_precision is {wish!r}. Set it to one of {list(answers)}.")
    return mixed_dtype() if answers[wish] else None


def mixed_dtype() -> torch.dtype:
    device = get_device()
    if device == "cpu":
        return torch.bfloat16
    native = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    # mmcv's compiled ops have no bfloat16 kernels.
    return torch.bfloat16 if native and not has_compiled_extension() else torch.float16


def autocast(dtype: torch.dtype | None) -> torch.autocast:
    return torch.autocast(get_device(), dtype, enabled=dtype is not None)


def _cpu_has_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
