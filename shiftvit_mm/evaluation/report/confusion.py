"""A confusion matrix that stores only its filled cells, so that any number of classes fits."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .analysis import Score

_SHOWN_CLASSES = 24
_TAKEN_FOR = 3


class Excerpt(NamedTuple):
    """The counts among `labels`. If some classes are left out, their sum follows as label -1."""

    labels: list[int]
    counts: np.ndarray


class Confusion:
    """Counts pairs of a true and a predicted label. Label `class_count` is the background."""

    def __init__(
        self, truth: ArrayLike, predicted: ArrayLike, class_count: int, counts: Any = None
    ) -> None:
        self.class_count, side = class_count, class_count + 1
        pairs = np.asarray(truth, np.int64) * side + np.asarray(predicted, np.int64)
        cells, cell_of_pair = np.unique(pairs, return_inverse=True)
        self.truth, self.predicted = np.divmod(cells, side)
        self.counts = np.bincount(cell_of_pair, counts).astype(np.int64)
        self._is_wrong = self.truth != self.predicted
        self.support = self._sum(self.truth, self.counts)
        self.predictions = self._sum(self.predicted, self.counts)
        self.correct = self._sum(self.truth, self.counts * ~self._is_wrong)

    @classmethod
    def from_cells(cls, cells: ArrayLike, class_count: int) -> "Confusion":
        truth, predicted, counts = np.reshape(cells, (-1, 3)).T
        return cls(truth, predicted, class_count, counts)

    def cells(self) -> list[list[int]]:
        return np.column_stack([self.truth, self.predicted, self.counts]).tolist()

    @property
    def precision(self) -> np.ndarray:
        return ratio(self.correct, self.predictions)

    @property
    def recall(self) -> np.ndarray:
        return ratio(self.correct, self.support)

    @property
    def accuracy(self) -> float:
        return float(ratio(self.correct.sum(), self.support.sum()))

    @property
    def balanced_accuracy(self) -> float:
        return float(self.recall[self.support > 0].mean())

    def balanced_score(self) -> Score:
        """Balanced accuracy, beside that of always guessing one class."""
        return Score(
            name="balanced accuracy",
            value=self.balanced_accuracy,
            interval=None,
            trivial=1 / int(np.count_nonzero(self.support)),
        )

    def mistakes(self) -> list[list[int]]:
        """The cells off the diagonal, the largest first. A tie goes to the smaller class."""
        order = np.lexsort([np.r_[self.support, np.inf][self.truth], -self.counts])
        cells = self.cells()
        return [cells[cell] for cell in order[self._is_wrong[order]]]

    def rows(self, names: Sequence[str], **scores: Any) -> dict[str, dict[str, Any]]:
        """Describe each class. `scores` are further columns, by label."""
        taken_for: dict[int, dict[str, int]] = defaultdict(dict)
        for truth, predicted, count in self.mistakes():
            if predicted < self.class_count and len(taken_for[truth]) < _TAKEN_FOR:
                taken_for[truth][names[predicted]] = count
        columns = dict(
            support=self.support,
            predicted=self.predictions,
            correct=self.correct,
            precision=self.precision,
            recall=self.recall,
            **scores,
        )
        lists = {key: np.asarray(column).tolist() for key, column in columns.items()}
        return {
            name: {key: column[label] for key, column in lists.items()}
            | {"taken_for": taken_for[label]}
            for label, name in enumerate(names)
        }

    def excerpt(self) -> Excerpt:
        """All classes that occur, or those of the largest confusions, each beside its partner."""
        labels = np.flatnonzero(self.support + self.predictions).tolist()
        if len(labels) > _SHOWN_CLASSES:
            pairs = [cell[:2] for cell in self.mistakes()]
            pairs.sort(key=lambda pair: self.class_count in pair)
            ranked = dict.fromkeys([*(label for pair in pairs for label in pair), *labels])
            ranked.pop(self.class_count, None)
            labels = [*list(ranked)[:_SHOWN_CLASSES], -1]
        place = np.full(self.class_count + 1, len(labels) - 1)
        if self.class_count in self.truth or self.class_count in self.predicted:
            labels.append(self.class_count)
        for position, label in enumerate(labels):
            if label >= 0:
                place[label] = position
        counts = np.zeros((len(labels), len(labels)), np.int64)
        np.add.at(counts, (place[self.truth], place[self.predicted]), self.counts)
        return Excerpt(labels, counts)

    def _sum(self, labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return np.bincount(labels, counts, self.class_count + 1)[:-1].astype(np.int64)


def ratio(part: Any, whole: Any) -> np.ndarray:
    """A share of counts, and 0 where there is nothing to share."""
    return np.divide(part, np.maximum(whole, 1))
