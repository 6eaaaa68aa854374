"""95% intervals: how far a score might move on other images from the same source."""

from collections.abc import Callable, Sequence
from math import sqrt

import numpy as np

GROUPS = 20
_NORMAL = 1.959964
_STUDENT = 2.093024  # For GROUPS - 1 degrees of freedom.


def wilson_interval(hits: int, count: int) -> list[float]:
    centre = hits + _NORMAL**2 / 2
    reach = _NORMAL * sqrt(hits * (count - hits) / count + _NORMAL**2 / 4)
    return _clipped(centre / (count + _NORMAL**2), reach / (count + _NORMAL**2))


def jackknife_interval(
    score: float, images: int, score_subsets: Callable[[list[np.ndarray]], Sequence[float]]
) -> list[float] | None:
    """Leave out each of 20 random groups of images in turn. None if there are too few.

    Whole images are left out, since the objects or pixels of one image stand and fall together.

    Args:
        score: That of all images.
        images: Their number.
        score_subsets: Scores each of some sets of positions. A negative score stands for none.
    """
    if images < GROUPS:
        return None
    groups = np.random.default_rng(0).permutation(images) % GROUPS
    scores = np.array(score_subsets([np.flatnonzero(groups != group) for group in range(GROUPS)]))
    if not (scores >= 0).all():
        return None
    return _clipped(score, _STUDENT * sqrt((GROUPS - 1) * scores.var()))


def _clipped(centre: float, reach: float) -> list[float]:
    return [max(0.0, centre - reach), min(1.0, centre + reach)]
