"""Classification: a score for each class, written as a top-k CSV."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from ..errors import UserError
from ..utils.files import write_atomically
from .base import DRAWING_THRESHOLD, TOP_K, InferenceSpec, Origin, Result, Write
from .canvas import Canvas
from .classes import Classes

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True, eq=False)
class Classification(Result):
    """The best class, and in `scores` the probability of each."""

    label: int
    name: str
    score: float
    scores: np.ndarray = field(repr=False)

    @classmethod
    def from_sample(cls, image: np.ndarray, classes: Classes, sample: Any) -> Self:
        scores = sample.pred_score.float().cpu().numpy()
        label = int(scores.argmax())
        return cls(image, classes, label, classes.names[label], float(scores[label]), scores)

    def top(self, k: int = TOP_K) -> list[dict[str, Any]]:
        """Return the `label`, `name` and `score` of the `k` best classes, best first."""
        return [
            {"label": label, "name": self.classes.names[label], "score": float(self.scores[label])}
            for label in np.argsort(-self.scores, kind="stable")[:k].tolist()
        ]

    def draw(self, threshold: float = DRAWING_THRESHOLD) -> Image.Image:
        canvas = Canvas(self.image, self.classes)
        for entry in self.top():
            if entry["label"] == self.label or entry["score"] >= threshold:
                canvas.label(0, 0, entry["label"], entry["score"])
        return canvas.finish()

    def to_dict(self) -> dict[str, Any]:
        return {"top": self.top()}


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell


@contextmanager
def _open_csv(path: Path, top_k: int) -> Iterator[Write]:
    with (
        write_atomically(path) as partial,
        partial.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        table = csv.writer(file)
        table.writerow(["file_name", "frame", "rank", "label", "name", "score"])

        def write(origin: Origin, result: Classification) -> None:
            source = _as_text(origin.file_name), origin.frame
            for rank, entry in enumerate(result.top(top_k), 1):
                name, score = _as_text(entry["name"]), f"{entry['score']:.6f}"
                table.writerow([*source, rank, entry["label"], name, score])

        yield write


def _class_count(model: Any) -> int:
    """Some heads do not keep the count, and VGG's classifier is a part of its backbone."""
    if hasattr(model.head, "task_heads"):
        raise UserError(
            "This model has a head for each of several tasks, and a result here holds one class. "
            "Run it with mmpretrain's own inferencer."
        )
    return getattr(model.head, "num_classes", None) or len([*model.parameters()][-1])


SPEC = InferenceSpec(
    task="classification",
    result=Classification,
    class_count=_class_count,
    model_module="shiftvit_mm.models",
    output="results.csv",
    open_writer=_open_csv,
    batch_size=16,
)
