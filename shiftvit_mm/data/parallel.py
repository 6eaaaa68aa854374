"""Read many files at once, which hides a slow disk and uses every core."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader

from ..errors import UserError
from . import file_cache
from .probes import QUESTIONS, Stamp, attempt, current_recording, stamp

T = TypeVar("T")

_CHUNK = 256
_CHUNKS_WORTH_A_FORK = 4
_MOST_THREADS = 8
_MOST_PROCESSES = 16


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def map_files(read: Callable[[str], T], paths: Sequence[str]) -> list[T | UserError]:
    """Return `read` of each file, in order. A file that fails gives its error.

    A `repeatable` function must depend on that file alone: for a large dataset its results are
    remembered between runs. A file that failed is tried again at each start.
    """
    if read not in QUESTIONS.values():
        return read_all(read, paths)
    record = current_recording()
    new = [path for path in paths if path not in record.stamps]
    stamps: Any = record.stamps
    stamps.update(zip(new, read_all(stamp, new), strict=True))
    is_large = len(paths) >= file_cache.FEWEST_FILES
    results = _read_changed(read, paths, stamps) if is_large else read_all(read, paths)
    for path, result in zip(paths, results, strict=True):
        if isinstance(result, UserError):
            record.answers[read.__name__, path] = result
    return results


def _read_changed(
    read: Callable[[str], T], paths: Sequence[str], stamps: Mapping[str, Stamp | None]
) -> list[T | UserError]:
    folder = os.path.commonpath([Path(pick(paths)).absolute() for pick in (min, max)])
    file = file_cache.cache_file(read.__name__, folder)
    entries = file_cache.load(file) or {}
    unknown = [path for path in paths if path not in entries or entries[path][0] != stamps[path]]
    fresh = dict(zip(unknown, read_all(read, unknown), strict=True))
    kept = {
        path: (stamps[path], result)
        for path, result in fresh.items()
        if stamps[path] and not isinstance(result, UserError)
    }
    if kept:
        file_cache.save(file, entries | kept)
    return [fresh[path] if path in fresh else entries[path][1] for path in paths]


def read_all(read: Callable[[str], T], paths: Sequence[str]) -> list[T | UserError]:
    chunks = [paths[start : start + _CHUNK] for start in range(0, len(paths), _CHUNK)]
    done = _map_chunks(lambda chunk: [attempt(read, path) for path in chunk], chunks)
    return [result for chunk in done for result in chunk]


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
