"""The base of each task's analyzer."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mmengine.evaluator import BaseMetric
from mmengine.logging import MMLogger
from torch import Tensor

from ...data.classes import spaced_colour
from ...ops.transfers import to_host
from .analysis import Analysis


class NoReportError(Exception):
    """These predictions cannot be reported on. The message says why."""


def describe_failure(error: Exception) -> str:
    """One line for the console. The log gets the traceback of a failure that was not foreseen."""
    if isinstance(error, NoReportError):
        return str(error)
    MMLogger.get_current_instance().info("The report failed.", exc_info=error)
    return f"{type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}"


@dataclass
class _Failure:
    reason: str


class Analyzer(BaseMetric):
    """Keeps a small record of each image that is scored, and analyzes the last validation's.

    As one of the evaluator's metrics, it sees the very predictions that the others score, and
    mmengine gathers its records without the samplers' padding. It never fails a validation: what
    went wrong is raised by `analyze`.

    Args:
        metrics: The evaluator's other metrics. It reports on the first that it `explains`.
    """

    default_prefix = "report"

    def __init__(self, metrics: Sequence[BaseMetric]) -> None:
        super().__init__()
        self.metric: Any = next(filter(self.explains, metrics), None)
        self._records: list[Any] = []

    def explains(self, metric: Any) -> bool:
        """Whether the analysis would arrive at this metric's figures."""
        raise NotImplementedError

    def summarize(self, sample: dict[str, Any]) -> dict[str, Tensor]:
        """Tensors that `record` needs, made on the sample's device without waiting for it."""
        return {}

    def record(self, sample: dict[str, Any]) -> Any:
        """Reduce a data sample to what the analysis needs. It has its summary too, on the CPU."""

    def further_scores(self, records: list[Any]) -> dict[str, float]:
        """Figures for `metrics.json` that `self.metric` lacks."""
        return {}

    def analyze_records(self, records: list[Any]) -> Analysis:
        raise NotImplementedError

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        count = len(self.results) + len(data_samples)
        try:
            summaries = [self.summarize(sample) for sample in data_samples]
            arrived = iter(to_host([tensor for each in summaries for tensor in each.values()]))
            for sample, summary in zip(data_samples, summaries, strict=True):
                self.results.append(self.record(sample | {name: next(arrived) for name in summary}))
        except Exception as error:  # Stock models fill their samples in ways of their own.
            failed_before = self.results and isinstance(self.results[-1], _Failure)
            failure = self.results[-1] if failed_before else _Failure(describe_failure(error))
            self.results += [failure] * (count - len(self.results))

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        self._records = list(results)
        return {} if self._failure() else self.further_scores(self._records)

    def analyze(self) -> Analysis:
        """Analyze the last validation. Only the first process has its records."""
        if self.metric is None:
            raise NoReportError("the config scores with a metric of its own")
        if failure := self._failure():
            raise NoReportError(failure.reason)
        return self.analyze_records(self._records)

    def colours(self, count: int) -> list[list[int]]:
        palette = (self.dataset_meta or {}).get("palette")
        if palette is None or isinstance(palette, str) or len(palette) < count:
            return [spaced_colour(label) for label in range(count)]
        return [list(map(int, colour)) for colour in palette[:count]]

    def _failure(self) -> _Failure | None:
        return next((record for record in self._records if isinstance(record, _Failure)), None)


def distinct_names(classes: Sequence[Any]) -> list[str]:
    """ImageNet has two classes of one name, and the report is keyed by name."""
    uses = Counter(map(str, classes))
    return [f"{n} ({label})" if uses[n] > 1 else n for label, n in enumerate(map(str, classes))]
