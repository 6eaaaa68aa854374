"""One process per contender.

Much of a CPU model's time goes to page faults, and so depends on what has already passed through
the allocator. A process of its own gives each model the speed and the memory that a user would see.
"""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch

# OpenMP's threads spin for a moment after their work, and would slow the next contender.
_SETTLE_SECONDS = 0.03
_PRELOADED = ["shiftvit_mm", "mmdet.models.backbones", "timm"]
_resident: list[Any] = []


@contextmanager
def isolated(build: Callable[..., Any], *arguments: Any) -> Iterator[Callable[[str], Any]]:
    """Build an object in a new process, and give a function that calls its methods by name."""
    context = multiprocessing.get_context("forkserver")
    # Importing mmengine starts CUDA's driver, which a forked process then cannot use.
    context.set_forkserver_preload([] if torch.cuda.is_available() else _PRELOADED)
    with ProcessPoolExecutor(1, context) as process:
        process.submit(_build, build, arguments).result()

        def call(method: str) -> Any:
            time.sleep(_SETTLE_SECONDS)
            return process.submit(_call, method).result()

        yield call


def _build(build: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    _resident.append(build(*arguments))


def _call(method: str) -> Any:
    return getattr(_resident[0], method)()
