"""Give the images of a micro-batch one random size, so that they need little padding.

Each image still meets every scale as often as the recipe says. Only its neighbours' are the same.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

_RANDOM_RESIZES = ("RandomChoiceResize", "RandomResize", "RandomShortestSize")


@dataclass
class SharedStep:
    """A pipeline step that makes the same random choices for each image, until `draw_seed`."""

    transform: Callable[[dict[str, Any]], Any]
    seed: int = 0

    def draw_seed(self) -> None:
        self.seed = np.random.randint(2**31)

    def __call__(self, results: dict[str, Any]) -> Any:
        state = np.random.get_state()
        np.random.seed(self.seed)
        try:
            return self.transform(results)
        finally:
            np.random.set_state(state)


def share_random_sizes(dataset: Any) -> list[SharedStep]:
    """Wrap the steps of the dataset's pipeline that resize at random, and return them."""
    while not hasattr(dataset, "pipeline") and hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    steps = getattr(getattr(dataset, "pipeline", None), "transforms", [])
    steps[:] = [SharedStep(step) if _resizes_at_random(step) else step for step in steps]
    return [step for step in steps if isinstance(step, SharedStep)]


def _resizes_at_random(step: Any) -> bool:
    inner = step if isinstance(step, Iterable) else ()
    return type(step).__name__ in _RANDOM_RESIZES or any(map(_resizes_at_random, inner))
