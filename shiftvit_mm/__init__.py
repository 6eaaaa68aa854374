"""ShiftViT and Swin backbones for OpenMMLab.

Importing this package applies the compatibility patches and registers the backbones. It imports no
task library.
"""

from importlib import import_module
from typing import Any

from .utils.gc import gc_paused
from .version import __version__

with gc_paused():
    from . import compat

    compat.apply_patches()
    from . import models

__all__ = ["__version__", "models"]

_API_MODULES = {"load": "load", "train": "train", "test": "test"}


def __getattr__(name: str) -> Any:
    """Import `load`, `train` and `test` on first use: a config needs only the backbones."""
    if name not in _API_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.apis.{_API_MODULES[name]}"), name)
