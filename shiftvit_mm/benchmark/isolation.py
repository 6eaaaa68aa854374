"""One process per benchmarked model.

Much of a CPU model's time goes to page faults, and so depends on what has already passed through
the allocator. Each model gets its own process, with the allocator of one that has long been busy.
"""

import ctypes
import multiprocessing
import platform
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from .timing import Timing, interleave

# OpenMP's threads spin for a moment after their work, and would slow the next model.
_SETTLE_SECONDS = 0.03
_PRELOADED = ["shiftvit_mm", "mmdet.models.backbones", "timm"]
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_instances: list[Any] = []


@contextmanager
def isolated(build: Callable[..., Any], *arguments: Any) -> Iterator[Callable[..., Any]]:
    """Build an object in a new process, and give a function that calls its methods by name."""
    context = multiprocessing.get_context("forkserver")
    # Importing mmengine starts CUDA's driver, which a forked process then cannot use.
    context.set_forkserver_preload([] if torch.cuda.is_available() else _PRELOADED)
    with ProcessPoolExecutor(1, context) as process:
        process.submit(_build, build, arguments).result()

        def call(method: str, *values: Any) -> Any:
            time.sleep(_SETTLE_SECONDS)
            return process.submit(_call, method, values).result()

        yield call


@contextmanager
def time_isolated(
    builders: Mapping[str, Callable[[], Any]], rounds: int, warmups: int
) -> Iterator[tuple[dict[str, Timing], dict[str, Callable[[str], Any]]]]:
    """Interleave the `time` methods of `isolated` objects. Gives their timings and callers."""
    with ExitStack() as stack:
        calls = {name: stack.enter_context(isolated(build)) for name, build in builders.items()}
        timers = {name: partial(call, "time") for name, call in calls.items()}
        yield interleave(timers, rounds, warmups), calls


def _warm_allocator() -> None:
    """A young process returns each freed map to the system. In time, glibc learns to keep them."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # The most that it would rise to.
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _build(build: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    _warm_allocator()
    _instances.append(build(*arguments))


def _call(method: str, values: tuple[Any, ...]) -> Any:
    return getattr(_instances[0], method)(*values)
