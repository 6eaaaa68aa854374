"""Work in processes of its own, so that a fault or a hang on the GPU costs one result."""

import signal
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager

from ..isolation import isolated
from .compare import Verdict
from .plan import Plan


@contextmanager
def time_limit(deadline: float) -> Iterator[None]:
    """End this process at `deadline`. An unhandled alarm does so even inside a driver's call."""
    signal.setitimer(signal.ITIMER_REAL, max(deadline - time.time(), 1e-3))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def check_deadline(deadline: float) -> None:
    if time.time() >= deadline:
        raise TimeoutError("No time was left to start.")


def describe_failure(error: Exception) -> Verdict:
    if isinstance(error, BrokenProcessPool):
        return dict(passed=False, note="its process crashed or ran out of time")
    note = f"{type(error).__name__}: {error}".splitlines()[0]
    return dict(passed=False, note=note, traceback="".join(traceback.format_exception(error)))


class _Check:
    def __init__(self, check: Callable[[Plan], Verdict], plan: Plan, deadline: float) -> None:
        self.check, self.plan, self.deadline = check, plan, deadline

    def run(self) -> Verdict:
        with time_limit(self.deadline):
            return self.check(self.plan)


def run_check(check: Callable[[Plan], Verdict], plan: Plan, deadline: float) -> Verdict:
    try:
        check_deadline(deadline)
        with isolated(_Check, check, plan, deadline) as call:
            return call("run")
    except Exception as error:
        return describe_failure(error)
