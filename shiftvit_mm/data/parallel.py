"""Read many files at once, which hides a slow disk and uses every core."""

import inspect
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
from .file_cache import cache_file, load_entries, save_entries, stamp

T = TypeVar("T")

_FEWEST_CACHED = 1000
_CHUNK = 256
_CHUNKS_WORTH_A_FORK = 4
_MOST_THREADS = 8
_MOST_PROCESSES = 16


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def map_files(read: Callable[[str], T], paths: Sequence[str]) -> list[T | UserError]:
    """Return `read` of each file, in order. A file that fails gives its error.

    Where `read` is a module's own function, it must depend on that file alone: for a large dataset
    its results are remembered between runs.
    """
    is_plain_function = inspect.isfunction(read) and "<" not in read.__qualname__
    if len(paths) < _FEWEST_CACHED or not is_plain_function:
        return _read_all(read, paths)
    file = cache_file(read, paths)
    entries, stamps = load_entries(file), dict(zip(paths, _read_all(stamp, paths), strict=True))
    unknown = [p for p, now in stamps.items() if p not in entries or entries[p][0] != now]
    fresh = dict(zip(unknown, _read_all(read, unknown), strict=True))
    kept: Any = {
        path: (stamps[path], result)
        for path, result in fresh.items()
        if stamps[path] and not isinstance(result, UserError)
    }
    if kept:
        save_entries(file, entries | kept)
    return [fresh[path] if path in fresh else entries[path][1] for path in paths]


def _read_all(read: Callable[[str], T], paths: Sequence[str]) -> list[T | UserError]:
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
