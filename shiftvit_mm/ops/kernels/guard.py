"""Try a kernel on a small case at its first use, so that plain PyTorch can stand in if it fails."""

import functools
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

# Triton and cuBLAS do not raise torch's own error.
_OUT_OF_MEMORY = ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED")

_passed: dict[Hashable, bool] = {}
_reported: set[str] = set()


def guard(subject: str) -> Callable[[Callable[..., None]], Callable[..., bool]]:
    """Turn a check that raises on failure into a function that says whether it passes.

    The check runs once for each set of arguments. The first is a device, and the rest are
    constants: all that the compiled code depends on. It must leave the global random generators
    alone. Running out of memory settles nothing, and raises `torch.OutOfMemoryError`.

    Args:
        subject: Names the kernels in the warning, which is given once for each subject.

    Example:
        @guard("The Triton kernel of RoIAlign")
        def roi_align_works(device, dtype):
            assert_agree(roi_align, plain_roi_align, {"the features": features}, device, dtype)
    """

    def decorate(check: Callable[..., None]) -> Callable[..., bool]:
        def passes(device: torch.device, *sizes: Hashable) -> bool:
            key = (check, device, *sizes)
            if key not in _passed:
                if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
                    return False  # Reading a result would spoil the CUDA graph.
                error = _run_apart(functools.partial(check, device, *sizes), device)
                _passed[key] = error is None
                if error is not None:
                    _report(subject, device, error)
            return _passed[key]

        # What `torch.compiler.assume_constant_result` does, without importing the compiler.
        constant: Any = passes
        constant._dynamo_marked_constant = True
        constant.__name__, constant.__doc__ = check.__name__, check.__doc__
        return constant

    return decorate


def assert_agree(
    fused: Callable[..., Tensor],
    plain: Callable[..., Tensor],
    inputs: Mapping[str, Tensor],
    device: torch.device,
    dtype: torch.dtype,
    tolerance: float = 0,
) -> None:
    """Raise unless, in both passes, `fused` errs against float64 under twice as much as `plain`.

    An error within the spacing of `dtype` always passes: on so few values, that ratio is noisy.

    Args:
        fused: The kernels. Takes the inputs, in order.
        plain: The same function in plain PyTorch.
        inputs: Tensors by name. Each gets a gradient.
        device: Where to compute.
        dtype: The type in which both functions are run.
        tolerance: A relative error that passes too.
    """

    def run(function: Callable[..., Tensor], dtype: torch.dtype) -> list[Tensor]:
        leaves = [tensor.detach().to(device, dtype).requires_grad_() for tensor in inputs.values()]
        out = function(*leaves)
        grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(out)
        return [tensor.double() for tensor in (out, *torch.autograd.grad(out, leaves, grad))]

    names = ["the output", *(f"the gradient of {name}" for name in inputs)]
    results = run(fused, dtype), run(plain, dtype), run(plain, torch.float64)
    for name, *both, exact in zip(names, *results, strict=True):
        ours, theirs = (((each - exact).norm() / exact.norm()).item() for each in both)
        if not (ours < 2 * theirs or ours < max(torch.finfo(dtype).eps, tolerance)):
            raise ArithmeticError(f"{name} is off by {ours:.2g}, and PyTorch's by {theirs:.2g}")


def assert_same(
    fused: Callable[..., Any],
    plain: Callable[..., Any],
    inputs: Sequence[Any],
    device: torch.device,
) -> None:
    """Raise unless `fused` on the device gives exactly what `plain` gives on the CPU.

    Args:
        fused: The kernels. Returns a tensor or several.
        plain: The same function in plain PyTorch.
        inputs: The arguments of both, with the tensors on the CPU.
        device: Where to run the kernels.
    """
    found = fused(*(each.to(device) if isinstance(each, Tensor) else each for each in inputs))
    results = ((out,) if isinstance(out, Tensor) else out for out in (found, plain(*inputs)))
    for ours, theirs in zip(*results, strict=True):
        if wrong := int((ours.cpu() != theirs).sum()):
            raise ArithmeticError(f"{wrong} of {theirs.numel()} values differ from PyTorch's")


def _run_apart(check: Callable[[], None], device: torch.device) -> Exception | None:
    """A new thread is free of the caller's autocast, grad mode, checkpointing and tracing."""

    def run() -> None:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        with torch.autograd.set_multithreading_enabled(False):  # Autograd's may be the caller.
            check()

    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(run).result()
        except (torch.OutOfMemoryError, MemoryError):
            raise
        except Exception as error:
            if any(words in str(error) for words in _OUT_OF_MEMORY):
                raise torch.OutOfMemoryError(str(error)) from error
            return error
    return None


def _report(subject: str, device: torch.device, error: Exception) -> None:
    if subject in _reported:
        return
    _reported.add(subject)
    while isinstance(error.__cause__, Exception):  # Triton wraps a cause in source listings.
        error = error.__cause__
    reason = " ".join(f"{type(error).__name__}: {error}".split())[:300]
    warnings.warn(
        f"{subject} failed a check on {device} ({reason}). Plain PyTorch takes over where that "
        "happens, and is slower.",
        stacklevel=2,
    )
