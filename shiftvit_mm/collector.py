"""Python's cycle collector costs a quarter of an import of torch or mmdet, and finds nothing."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# Python 3.12 freezes a few hundred objects itself. More than that must stay frozen.
_FROZEN_BY_A_PROGRAM = 1000


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes millions of objects and keeps them."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            if gc.get_freeze_count() < _FROZEN_BY_A_PROGRAM:
                # This files them all as old. Young ones would each be visited twice more.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
