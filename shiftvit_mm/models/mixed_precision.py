"""Inference in 16 bits, which falls back to float32 for a batch that overflows."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ..ops.dispatch import autocast
from ..ops.transfers import to_host

# The methods that give a head's raw outputs. Our mask head has its own.
_HEAD_METHODS = ("forward", "forward_for_labels")
_checks_overflow = ContextVar("checks_overflow", default=False)


class _Float16OverflowError(ArithmeticError):
    pass


class InferenceStep:
    """Calls a model's `test_step` under autocast.

    A threshold or an argmax turns NaN into a plausible result, so float16 is checked where the
    heads give their raw outputs.

    Args:
        model: A whole model on its device, also one wrapped for DDP or test-time augmentation.
        dtype: The autocast type, or None for float32.
    """

    def __init__(self, model: nn.Module, dtype: torch.dtype | None) -> None:
        self.model: Any = model
        self.dtype = dtype
        for module in model.modules() if dtype == torch.float16 else ():
            if any(base.__name__.endswith("Head") for base in type(module).__mro__):
                for name in filter(partial(hasattr, module), _HEAD_METHODS):
                    setattr(module, name, partial(_checked, getattr(module, name)))

    def __call__(self, batch: dict[str, Any]) -> list[Any]:
        """Return the data samples. A classifier's scores and labels come back on the CPU."""
        samples = self._run_without_overflow(batch)
        # The libraries' metrics and our results would each fetch them image by image.
        fields = [
            (sample, name, value)
            for sample in samples
            for name, value in sample.items()
            if isinstance(value, Tensor) and not value.is_cpu
        ]
        for (sample, name, _), value in zip(fields, to_host([f[2] for f in fields]), strict=True):
            setattr(sample, name, value)
        return samples

    def _run_without_overflow(self, batch: dict[str, Any]) -> list[Any]:
        try:
            return self._run(batch, self.dtype)
        except _Float16OverflowError:
            pass  # The retry comes after this block, where the failed pass's tensors are freed.
        return self._run(batch, None)

    def _run(self, batch: dict[str, Any], dtype: torch.dtype | None) -> list[Any]:
        token = _checks_overflow.set(dtype == torch.float16)
        try:
            with autocast(next(self.model.parameters()).device, dtype):
                return self.model.test_step(batch)
        finally:
            _checks_overflow.reset(token)


def _checked(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    outputs = method(*args, **kwargs)
    if _checks_overflow.get():
        tensors = [leaf for leaf in tree_leaves(outputs) if isinstance(leaf, Tensor)]
        if (
            tensors
            and not torch.stack([t.sum(dtype=torch.float32) for t in tensors]).sum().isfinite()
        ):
            raise _Float16OverflowError
    return outputs
