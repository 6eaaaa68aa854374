"""The layouts on disk. Each registers itself, so a new one is a new file in this folder."""

import pkgutil
from importlib import import_module

from .registry import FORMATS, Format, register_format

__all__ = ["FORMATS", "Format", "register_format"]

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
BUILT_IN_FORMATS = dict(FORMATS)
