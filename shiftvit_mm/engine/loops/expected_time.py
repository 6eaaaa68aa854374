"""Say how long a run will take, once its first steps have been timed."""

import time
from itertools import pairwise
from statistics import median
from typing import Any

from mmengine.hooks import Hook

from ...utils.console import say

_TIMED_STEPS = 10
_LONGEST_WAIT_SECONDS = 30


class ExpectedTimeHook(Hook):
    """The first step starts the loader's workers and tunes kernels, so it is not timed.

    Args:
        steps: The run's length.
    """

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._step_ends: list[float] = []
        self._has_spoken = False

    def after_train_iter(self, runner: Any, batch_idx: int, **_: Any) -> None:
        if self._has_spoken:
            return
        ends, left = self._step_ends, self._steps - batch_idx - 1
        ends.append(time.perf_counter())
        if left and (len(ends) > _TIMED_STEPS or ends[-1] - ends[0] > _LONGEST_WAIT_SECONDS):
            self._has_spoken = True
            seconds = median(end - start for start, end in pairwise(ends))
            say(
                f"Expected time: about {_duration(left * seconds)} more, at {seconds:.2g} s a "
                "step, and the validations."
            )


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"
