"""Allocation and tiling. A page fault costs more than the arithmetic that fills the page."""

import math
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

# The size of the widest temporary in one tile: it stays in cache, and malloc reuses its pages.
TILE_BYTES = 2**23
_HUGE_PAGES_FROM = 2**22
_CACHE_LINE = 64


@cache
def _keep_freed_tiles() -> None:
    """glibc keeps freed memory up to twice the largest block that it has freed, below 32 MiB.

    This block is never touched, and lifts that mark above the temporaries of a tile.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def empty(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Like `torch.empty`, but large tensors come from NumPy, which asks Linux for huge pages."""
    _keep_freed_tiles()
    size = math.prod(shape) * dtype.itemsize
    if size < _HUGE_PAGES_FROM:
        return torch.empty(shape, dtype=dtype, device="cpu")
    block = np.empty(size + _CACHE_LINE, np.uint8)
    start = -block.ctypes.data % _CACHE_LINE
    return torch.from_numpy(block[start : start + size].reshape(*shape[:-1], -1)).view(dtype)


def spans(count: int, bytes_each: int) -> Iterator[slice]:
    """Cut `range(count)` into the fewest even spans that fit a tile."""
    parts = math.ceil(count / max(TILE_BYTES // bytes_each, 1))
    step = math.ceil(count / parts)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))
