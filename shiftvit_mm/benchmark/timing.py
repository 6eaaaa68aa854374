"""Interleaved timing, so that a busy moment of the machine slows every contender alike."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

import torch

from ..errors import UserError

Timer = Callable[[], float]


@dataclass(frozen=True)
class Timing:
    seconds: list[float]

    @property
    def median(self) -> float:
        return median(self.seconds)

    @property
    def spread(self) -> float:
        """The range of the runs, as a share of their median."""
        return (max(self.seconds) - min(self.seconds)) / self.median

    def row(self, case: object, model: str) -> dict[str, Any]:
        """The fields that every row of a report starts with."""
        runs = [1e3 * seconds for seconds in self.seconds]
        return dict(case=str(case), model=model, ms=median(runs), runs_ms=runs, spread=self.spread)


def time_once(work: Callable[[], Any]) -> float:
    _wait_for_gpu()
    start = time.perf_counter()
    work()
    _wait_for_gpu()
    return time.perf_counter() - start


def check_rounds(rounds: int, warmups: int) -> None:
    if rounds < 1 or warmups < 0:
        raise UserError(f"Give at least 1 round and 0 warm-ups, not {rounds} and {warmups}.")


def interleave(timers: Mapping[str, Timer], rounds: int, warmups: int = 1) -> dict[str, Timing]:
    """Run each timer once a round. A timer does its work and returns the seconds that it took."""
    check_rounds(rounds, warmups)
    seconds: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(warmups + rounds):
        for name, timer in timers.items():
            seconds[name].append(timer())
    return {name: Timing(values[warmups:]) for name, values in seconds.items()}


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
