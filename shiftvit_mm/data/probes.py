"""Record all that reading a dataset learns from the disk, so that a later start can compare it.

A reader looks at the disk only through a `probe`, or at a file that it has passed to `watch`.
"""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar

from ..errors import UserError
from .images import StrPath

T = TypeVar("T")
# A size, an inode and two times. Unlike the other time, no program can set the change time back.
Stamp = tuple[int, ...]

QUESTIONS: dict[str, Callable[[str], Any]] = {}


@dataclass
class Recording:
    """`answers` has the result or error of each question about a path."""

    stamps: dict[str, Stamp | None] = field(default_factory=dict)
    answers: dict[tuple[str, str], Any] = field(default_factory=dict)


_current: ContextVar[Recording | None] = ContextVar("recording", default=None)


@contextmanager
def recording() -> Iterator[Recording]:
    token = _current.set(record := Recording())
    try:
        yield record
    finally:
        _current.reset(token)


def current_recording() -> Recording:
    return _current.get() or Recording()


def stamp(path: str) -> Stamp | None:
    """Empty for a missing file. None for one so new that another write might leave it the same."""
    try:
        stat = os.stat(path)  # noqa: PTH116  (a Path costs more than the call)
    except (OSError, ValueError):
        return ()
    tick_ns = 5 * 10**7 if stat.st_ctime_ns % 10**7 else 2 * 10**9
    if time.time_ns() - stat.st_ctime_ns < tick_ns:
        return None
    return stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns


def watch(path: StrPath) -> None:
    """Record a file's stamp, before it is read."""
    if (key := os.fspath(path)) not in (stamps := current_recording().stamps):
        stamps[key] = stamp(key)


def distrust(path: StrPath) -> None:
    """After a failure that may pass, such as a network's."""
    current_recording().stamps[os.fspath(path)] = None


def repeatable(question: Callable[[str], T]) -> Callable[[str], T]:
    """Let a later start call this function of a path again. It must change nothing."""
    QUESTIONS[question.__name__] = question
    return question


def probe(question: Callable[[str], T]) -> Callable[[StrPath], T]:
    """Record each answer of a function of a path. One recording asks about each path once."""
    repeatable(question)

    @wraps(question)
    def recorded(path: StrPath) -> T:
        answers, key = current_recording().answers, (question.__name__, os.fspath(path))
        if key not in answers:
            answers[key] = attempt(question, key[1])
        if isinstance(answers[key], UserError):
            raise answers[key]
        return answers[key]

    return recorded


def attempt(question: Callable[[str], T], path: str) -> T | UserError:
    try:
        return question(path)
    except UserError as error:
        return error.with_traceback(None)


def answer_digest(answer: Any) -> bytes:
    return hashlib.sha256(ascii(answer).encode()).digest()


@probe
def is_file(path: str) -> bool:
    return os.path.isfile(path)  # noqa: PTH113


@probe
def is_folder(path: str) -> bool:
    return os.path.isdir(path)  # noqa: PTH112
