"""Read many files at once, which hides a slow disk and uses every core."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader

from ..errors import UserError

T = TypeVar("T")

_CHUNK = 256
_CHUNKS_WORTH_A_FORK = 4
_MOST_THREADS = 8
_MOST_PROCESSES = 16


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def map_files(read: Callable[[str], T], paths: Sequence[str]) -> list[T | UserError]:
    """The results in order. A file that fails gives its error."""
    chunks = [paths[start : start + _CHUNK] for start in range(0, len(paths), _CHUNK)]
    attempt = partial(_attempt, read)
    return [result for chunk in _map_chunks(attempt, chunks) for result in chunk]


def _map_chunks(work: Callable[[Any], T], chunks: Any) -> list[T]:
    processes = min(usable_cores(), _MOST_PROCESSES, len(chunks) // _CHUNKS_WORTH_A_FORK)
    # Pillow parses headers in Python, so threads take turns. But only a fork starts quickly.
    if processes < 2 or sys.platform != "linux" or multiprocessing.current_process().daemon:
        with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
            return list(pool.map(work, chunks))
    # Unlike a process pool's, a loader's workers end when their parent is killed.
    loader: DataLoader[Any] = DataLoader(
        chunks,
        batch_size=None,
        num_workers=processes,
        collate_fn=work,
        multiprocessing_context="fork",
        generator=torch.Generator(),
    )
    return list(loader)


def _attempt(read: Callable[[str], T], paths: Sequence[str]) -> list[T | UserError]:
    results: list[T | UserError] = []
    for path in paths:
        try:
            results.append(read(path))
        except UserError as error:
            results.append(error.with_traceback(None))
    return results
