"""The few figures of an evaluator's many by which a model is judged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    """A figure that the papers report.

    Args:
        name: Its name in the metafile.
        key: Its key in `metrics.json`.
        scale: The factor from there to the published scale.
        multi_scale: Whether it needs test-time augmentation.
        beside: The keys of figures that are shown with it.
    """

    name: str
    key: str
    scale: float = 1
    multi_scale: bool = False
    beside: tuple[str, ...] = ()


def main_scores(scores: Mapping[str, float], metrics: Sequence[Metric]) -> dict[str, float]:
    """Pick `metrics` from `scores`, or else the first figure. The first one ranks checkpoints."""
    keys = [key for m in metrics if m.key in scores for key in (m.key, *m.beside)]
    return {key: scores[key] for key in keys or list(scores)[:1] if key in scores}


def format_scores(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in scores.items())
