"""Split a model's time by part, forward and backward, without changing what it runs."""

import time
from collections import defaultdict
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


class Stopwatch:
    """Every moment between `start` and `stop` belongs to the part last switched to."""

    def __init__(self) -> None:
        self.runs: list[dict[str, float]] = []
        self._part = ""
        self._since = 0.0

    def start(self, part: str) -> None:
        self.runs.append(defaultdict(float))
        self._part, self._since = part, _now()

    def switch(self, part: str) -> None:
        now = _now()
        self.runs[-1][self._part] += now - self._since
        self._part, self._since = part, now

    def stop(self) -> None:
        self.switch("")

    def follow(self, model: Any) -> None:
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


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
