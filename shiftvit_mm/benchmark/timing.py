"""Timers. Runs are interleaved, so that a busy moment of the machine slows every model alike."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

import torch
from torch import Tensor, nn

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


def clock() -> float:
    """`time.perf_counter`, once the GPU has finished its queued work."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def time_once(work: Callable[[], Any]) -> float:
    start = clock()
    work()
    return clock() - start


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


class PartTimer:
    """Splits a model's time by part. Each moment belongs to the part last switched to."""

    def __init__(self) -> None:
        self.runs: list[dict[str, float]] = []
        self._part = ""
        self._since = 0.0

    def start(self, part: str) -> None:
        self.runs.append(defaultdict(float))
        self._part, self._since = part, clock()

    def switch(self, part: str) -> None:
        now = clock()
        self.runs[-1][self._part] += now - self._since
        self._part, self._since = part, now

    def stop(self) -> None:
        self.switch("")

    def register_hooks(self, model: Any) -> None:
        """Switch between "backbone", "neck" and "heads" as `model` runs."""
        for name in ("backbone", "neck"):
            if module := getattr(model, name, None):
                module.register_forward_pre_hook(lambda *_, name=name: self.switch(name))
                module.register_forward_hook(partial(self._leave, name))

    def _leave(self, name: str, module: nn.Module, inputs: Any, outputs: tuple[Tensor]) -> None:
        self.switch("heads")
        # Autograd runs the latest operation first, so a part's backward pass is in one piece.
        for output in outputs:
            if output.requires_grad:
                output.register_hook(lambda _: self.switch(name))
