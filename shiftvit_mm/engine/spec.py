"""What a task tells the engine."""

from dataclasses import dataclass

from ..evaluation.main_metrics import Metric
from ..evaluation.report.analyzer import Analyzer
from .loops.loader import TrainLoader
from .loops.step import TrainStep


@dataclass(frozen=True)
class TrainingSpec:
    """How a task is trained and judged.

    Args:
        metrics: The figures that the console shows. The first chooses `best.pth`.
        analyzer: Finds where a validation's predictions are wrong, for the report.
        loader: Yields the micro-batches. A subclass can replace it.
        step: Turns them into an update. A subclass can replace it.
    """

    metrics: tuple[Metric, ...]
    analyzer: type[Analyzer]
    loader: type[TrainLoader] = TrainLoader
    step: type[TrainStep] = TrainStep
