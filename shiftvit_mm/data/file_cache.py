"""Remember what was read from each file of a large dataset, until that file changes."""

import hashlib
import inspect
import os
import pickle
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ..utils.files import write_atomically
from ..version import __version__

# A size, an inode and two times. Unlike the other time, no program can set the change time back.
Stamp = tuple[int, int, int, int]
Entries = dict[str, tuple[Stamp, Any]]


def stamp(path: str) -> Stamp | None:
    """None for a file that is missing, or so new that another write might leave the same stamp."""
    try:
        stat = os.stat(path)  # noqa: PTH116  (a Path costs more than the call)
    except OSError:
        return None
    tick_ns = 5 * 10**7 if stat.st_ctime_ns % 10**7 else 2 * 10**9
    if time.time_ns() - stat.st_ctime_ns < tick_ns:
        return None
    return stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns


def cache_file(read: Callable[..., Any], paths: Sequence[str]) -> Path:
    """One file for each reader, version of its code, and folder."""
    code = Path(inspect.getfile(read))
    folder = os.path.commonpath([Path(pick(paths)).absolute() for pick in (min, max)])
    identity = f"{__version__} {code} {code.stat().st_mtime_ns} {read.__name__} {folder}"
    name = hashlib.sha256(os.fsencode(identity)).hexdigest()[:24]
    return Path(torch.hub.get_dir()).parent / "shiftvit_mm" / f"{name}.pickle"


def load_entries(path: Path) -> Entries:
    with suppress(Exception):  # A missing or damaged cache costs only time.
        return pickle.loads(path.read_bytes())
    return {}


def save_entries(path: Path, entries: Entries) -> None:
    with suppress(OSError), write_atomically(path, sync=False) as partial:
        partial.write_bytes(pickle.dumps(entries))
