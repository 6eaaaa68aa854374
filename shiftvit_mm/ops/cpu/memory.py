"""Allocation and tiling. A page fault costs more than the arithmetic that fills the page."""

import math
import weakref
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

# The size of the widest temporary in one tile: it stays in cache, and malloc reuses its pages.
TILE_BYTES = 2**23
_HUGE_PAGES_FROM = 2**22
_CACHE_LINE = 64
_MAX_IDLE_BYTES = 2**30

# Large blocks that no tensor uses any more, oldest first. Any thread may release one at any time,
# so this is changed only by single, atomic dict operations.
_idle: dict[int, np.ndarray] = {}


@cache
def _keep_freed_tiles() -> None:
    """glibc keeps freed memory up to twice the largest block that it has freed, below 32 MiB.

    This block is never touched, and lifts that mark above the temporaries of a tile.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def empty(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Like `torch.empty`, but large blocks are reused, and NumPy asks Linux for huge pages."""
    _keep_freed_tiles()
    size = math.prod(shape) * dtype.itemsize
    if size < _HUGE_PAGES_FROM:
        return torch.empty(shape, dtype=dtype, device="cpu")
    block = _take(size + _CACHE_LINE)
    start = -block.ctypes.data % _CACHE_LINE
    lease = block[start : start + size].reshape(*shape[:-1], -1)
    # torch holds `lease` for as long as any view of the tensor's storage lives.
    weakref.finalize(lease, _release, block)
    return torch.from_numpy(lease).view(dtype)


def _take(size: int) -> np.ndarray:
    for key, block in sorted(_idle.copy().items(), key=lambda item: item[1].size):
        if size <= block.size < 2 * size and _idle.pop(key, None) is not None:
            return block
    return np.empty(size, np.uint8)


def _release(block: np.ndarray) -> None:
    _idle[id(block)] = block
    kept = 0
    for key, idle in reversed(_idle.copy().items()):
        kept += idle.size
        if kept > _MAX_IDLE_BYTES:
            _idle.pop(key, None)


def spans(count: int, bytes_each: int) -> Iterator[slice]:
    """Cut `range(count)` into the fewest even spans that fit a tile."""
    parts = math.ceil(count / max(TILE_BYTES // bytes_each, 1))
    step = math.ceil(count / parts)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))
