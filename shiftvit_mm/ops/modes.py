"""Which of torch's modes is active: compiling, tracing, exporting, autocast or autograd."""

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode


def is_capturing() -> bool:
    """Whether a graph is being recorded, which must not branch on sizes or see cached tensors."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def is_recording(device: torch.device) -> bool:
    """Whether kernels for `device` go into a CUDA graph, and do not run yet."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def needs_plain_ops() -> bool:
    """Whether a tracer, a FLOP counter or `torch.func` needs to see plain operators."""
    return (
        torch.jit.is_tracing()
        or is_in_torch_dispatch_mode()
        or torch._C._are_functorch_transforms_active()
    )


def is_exporting() -> bool:
    """Whether `torch.export` is tracing, rather than `torch.compile`."""
    # Under torch 2.11's compiler, the public is_exporting() is always true.
    return torch.compiler._is_exporting_flag


def is_eager_cpu(x: Tensor) -> bool:
    """Whether `x` is an ordinary CPU tensor with elements, and nothing is tracing."""
    is_eager = not (torch.compiler.is_compiling() or needs_plain_ops())
    return is_eager and type(x) is Tensor and x.is_cpu and x.numel() > 0


def compute_dtype(weight: Tensor) -> torch.dtype:
    """The dtype in which autocast would multiply by this weight."""
    device = weight.device.type
    if not weight.is_meta and torch.is_autocast_enabled(device) and weight.dtype != torch.float64:
        return torch.get_autocast_dtype(device)
    return weight.dtype


def full_precision(device: torch.device) -> torch.autocast:
    """Turn autocast off for `device`."""
    return torch.autocast("cpu" if device.type == "meta" else device.type, enabled=False)


def needs_grad(*tensors: Tensor | None) -> bool:
    """Whether autograd would record an operation on these tensors."""
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def refuse_double_backward() -> None:
    """Call from a hand-written backward pass, which would silently lose a second derivative."""
    if torch.is_grad_enabled():
        raise RuntimeError("The fast path has no second derivative. Set impl='reference'.")
