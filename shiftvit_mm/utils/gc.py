"""Python's cycle collector costs a quarter of an import of torch or mmdet, and finds nothing."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_MODULES_IN_A_LIBRARY = 200
# Python 3.12 freezes a few hundred objects itself. More than that must stay frozen.
_FROZEN_BY_A_PROGRAM = 1000


@contextmanager
def gc_paused() -> Iterator[None]:
    """For work that makes millions of objects and keeps them."""
    was_collecting, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            imported = len(sys.modules) - modules >= _MODULES_IN_A_LIBRARY
            if imported and gc.get_freeze_count() < _FROZEN_BY_A_PROGRAM:
                # Promote them to the oldest GC generation. That also puts off the next full
                # collection, so it must stay rare.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
