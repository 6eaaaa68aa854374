"""mmdet computes boxes in the type of its features, and bfloat16 counts by eights past 1024.

Under autocast, 16-bit tensors therefore stay inside a detector's backbone, neck and heads:

- What these parts return is float32, and so are the priors, RoIs and targets typed after it.
- A layer with only a few outputs gives coordinates, so it computes in float32.
- So do the losses, and the heads' methods that turn outputs into losses and predictions.

Without autocast, nothing changes.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from mmengine.registry import build_functions
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

# The most are RepPoints' nine points. Wider layers give features, scores, or deltas from a prior,
# whose rounding is relative to the delta itself.
_MAX_COORDINATES = 18
_DEVICE_TYPES = ("cpu", "cuda", "mps")


def patch_built_detectors() -> None:
    """Keep boxes in float32 in each detector, head and loss that a model registry builds."""
    # This cannot wait for the import of mmdet's models, which the first build itself may cause.
    stock_build = build_functions.build_from_cfg

    def build_from_cfg(*args: Any, **kwargs: Any) -> Any:
        built = stock_build(*args, **kwargs)
        if _is_mmdet(built, "BaseDetector"):
            _patch_detector(built)
        elif _is_mmdet(built, "Head"):  # The heads share no base class.
            _wrap(built, "forward", _return_float32)
            _wrap(built, "loss_by_feat", _compute_in_float32)
            _wrap(built, "predict_by_feat", _compute_in_float32)
        elif _is_mmdet(built, "Loss"):
            _wrap(built, "forward", _compute_in_float32)
        return built

    build_functions.build_from_cfg = build_from_cfg


def _is_mmdet(built: object, suffix: str) -> bool:
    """Whether it is an instance of an mmdet class whose name ends so."""
    return any(
        base.__module__.startswith("mmdet.") and base.__name__.endswith(suffix)
        for base in type(built).__mro__
    )


def _patch_detector(detector: nn.Module) -> None:
    if not getattr(detector, "takes_16_bit_maps", False):
        _wrap(detector, "extract_feat", _return_float32)
    for name, layer in detector.named_modules():
        if (
            isinstance(layer, nn.Linear | nn.Conv2d)
            and {"backbone", "neck"}.isdisjoint(name.split("."))
            and len(layer.weight) <= _MAX_COORDINATES
        ):
            _wrap(layer, "forward", _compute_in_float32)


def _wrap(module: nn.Module, method: str, wrapper: Callable[..., Any]) -> None:
    if hasattr(module, method):
        # Unlike a closure, a partial follows its module into a deep copy or a pickle.
        setattr(module, method, partial(wrapper, module, method))


def _return_float32(module: nn.Module, method: str, /, *args: Any, **kwargs: Any) -> Any:
    outputs = getattr(type(module), method)(module, *args, **kwargs)
    return _to_float32(outputs) if _autocast_devices() else outputs


def _compute_in_float32(module: nn.Module, method: str, /, *args: Any, **kwargs: Any) -> Any:
    devices = _autocast_devices()
    if devices:
        args, kwargs = _to_float32((args, kwargs))
    with ExitStack() as stack:
        for device in devices:
            stack.enter_context(torch.autocast(device, enabled=False))
        return getattr(type(module), method)(module, *args, **kwargs)


def _autocast_devices() -> list[str]:
    return [device for device in _DEVICE_TYPES if torch.is_autocast_enabled(device)]


def _to_float32(values: Any) -> Any:
    return tree_map_only(
        Tensor, lambda x: x.float() if x.dtype in (torch.float16, torch.bfloat16) else x, values
    )
