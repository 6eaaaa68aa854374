"""Where a classifier is wrong."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .analysis import DRAWN_EXAMPLES, LISTED_EXAMPLES, Analysis, Drawing, Example, Panel, Score
from .analyzer import Analyzer, distinct_names
from .confusion import Confusion, ratio
from .intervals import wilson_interval
from .sentences import percent, quoted

_CONFIDENT = 0.5
_PHOTO_ALONE = Drawing(view=None, panels=[Panel(title="")], legend=[])


@dataclass(slots=True)
class _Record:
    file: str | None
    truth: int
    predicted: int
    truth_score: float
    score: float


class ClassificationAnalyzer(Analyzer):
    """Explains mmpretrain's `Accuracy`, and adds the balanced accuracy to its figures."""

    def __init__(self, metrics: Sequence[Any]) -> None:
        super().__init__(metrics)
        if self.metric:
            self.prefix = self.metric.prefix

    def explains(self, metric: Any) -> bool:
        from mmpretrain.evaluation import Accuracy

        return type(metric) is Accuracy and 1 in metric.topk and metric.thrs in [(0,), (None,)]

    def record(self, sample: dict[str, Any]) -> _Record:
        scores, truth = sample["pred_score"].cpu().float(), int(sample["gt_label"])
        # The metric's own call, since 16-bit scores tie and `argmax` may settle that otherwise.
        predicted = int(scores.topk(max(self.metric.topk)).indices[0])
        return _Record(
            sample.get("img_path"), truth, predicted, float(scores[truth]), float(scores[predicted])
        )

    def further_scores(self, records: list[_Record]) -> dict[str, float]:
        return {"balanced": 100 * self._confusion(records).balanced_accuracy}

    def analyze_records(self, records: list[_Record]) -> Analysis:
        confusion = self._confusion(records)
        names = distinct_names(self._classes() or range(confusion.class_count))
        support = confusion.support
        f1 = ratio(2 * confusion.correct, support + confusion.predictions)
        mistakes = [record for record in records if record.truth != record.predicted]
        confident = sorted((r for r in mistakes if r.score >= _CONFIDENT), key=lambda r: -r.score)
        return Analysis(
            template="classification.html",
            images=len(records),
            unit="images",
            scores=[
                Score(
                    name="top-1 accuracy",
                    value=confusion.accuracy,
                    interval=wilson_interval(int(confusion.correct.sum()), len(records)),
                    trivial=float(support.max() / len(records)),
                ),
                confusion.balanced_score(),
            ],
            trivial_guess=f"always guessing the largest class, {quoted(names[support.argmax()])}",
            remarks=[],
            classes=confusion.rows(names, f1=f1),
            class_scores={"f1": "F1"},
            colours=self.colours(len(names)),
            confusion=confusion.cells(),
            worst_images=_examples(_worst_by_class(mistakes, f1), names),
            confident_mistakes=_examples(confident, names),
            details={},
        )

    def _classes(self) -> Sequence[str]:
        return (self.dataset_meta or {}).get("classes") or ()

    def _confusion(self, records: list[_Record]) -> Confusion:
        truth, predicted = [r.truth for r in records], [r.predicted for r in records]
        return Confusion(truth, predicted, len(self._classes()) or 1 + max(truth + predicted))


def _worst_by_class(mistakes: list[_Record], f1: np.ndarray) -> list[_Record]:
    """Each class's worst image from the weakest class on, then each one's second worst."""
    seen: Counter[int] = Counter()
    ranked = []
    for record in sorted(mistakes, key=lambda record: record.truth_score):
        seen[record.truth] += 1
        ranked.append(((seen[record.truth], f1[record.truth]), record))
    return [record for _, record in sorted(ranked, key=lambda pair: pair[0])]


def _examples(records: list[_Record], names: list[str]) -> list[Example]:
    return [
        Example(
            file=record.file,
            caption=f"Labelled {quoted(names[record.truth])} ({percent(record.truth_score)}), "
            f"predicted {quoted(names[record.predicted])} ({percent(record.score)})",
            facts=dict(
                truth=names[record.truth],
                truth_score=record.truth_score,
                predicted=names[record.predicted],
                score=record.score,
            ),
            drawing=_PHOTO_ALONE if rank < DRAWN_EXAMPLES else None,
        )
        for rank, record in enumerate(records[:LISTED_EXAMPLES])
    ]
