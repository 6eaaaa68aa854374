"""The images on which a detector did worst, and its most confident wrong boxes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...data.corpus import Sample
from .analysis import DRAWN_EXAMPLES, LISTED_EXAMPLES, Box, Drawing, Example, Panel
from .matches import NEARLY_FOUND, RIGHT, Matches
from .sentences import quoted

ERROR_NAMES = {
    "class": "wrong class",
    "place": "wrong place",
    "class_and_place": "wrong class and place",
    "duplicate": "duplicate",
    "background": "background",
    "missed": "missed",
}
_CAPTIONS = {**ERROR_NAMES, NEARLY_FOUND: "not matched", RIGHT: ""}
_CONFIDENT = 0.5
_MOST_BOXES = 150
# A close-up is this many times as wide as its box, and no narrower than this many pixels.
_CONTEXT, _SMALLEST_VIEW = 2.5, 96


class Gallery:
    """Chooses and draws examples from `matches` at the threshold."""

    def __init__(self, matches: Matches, samples: Sequence[Sample], names: list[str]) -> None:
        self._objects, self._predictions = matches
        self._samples, self._names = samples, names

    def worst_images(self) -> list[Example]:
        """By their number of errors less their number of matches, or crowded images would lead."""
        errors, right = np.zeros((2, len(self._samples)), int)
        for table in (self._objects, self._predictions):
            np.add.at(errors, table["image"], ~np.isin(table["kind"], [RIGHT, NEARLY_FOUND]))
        np.add.at(right, self._objects["image"], self._objects["kind"] == RIGHT)
        ranked = [image for image in np.argsort(right - errors, stable=True) if errors[image]]
        return [self._whole_image(*pair) for pair in enumerate(ranked[:LISTED_EXAMPLES])]

    def confident_mistakes(self) -> list[Example]:
        """Sure boxes where the labels have nothing, or another class that no box agrees with."""
        boxes = self._predictions
        is_disputed = (boxes["kind"] == "class") & (self._objects["kind"][boxes["target"]] != RIGHT)
        boxes = boxes[
            (is_disputed | (boxes["kind"] == "background")) & (boxes["score"] >= _CONFIDENT)
        ]
        ranked = boxes[np.argsort(-boxes["score"], stable=True)[:LISTED_EXAMPLES]]
        return [self._close_up(*pair) for pair in enumerate(ranked)]

    def _whole_image(self, rank: int, image: int) -> Example:
        sample = self._samples[image]
        objects, boxes = _of_image(self._objects, image), _of_image(self._predictions, image)
        kinds = Counter([*objects["kind"], *boxes["kind"]])
        errors = {kind: kinds[kind] for kind in ERROR_NAMES if kinds[kind]}
        found = int((objects["kind"] == RIGHT).sum())
        counts = ", ".join(f"{ERROR_NAMES[kind]}: {count}" for kind, count in errors.items())
        view: list[float] = [0, 0, sample.width, sample.height]
        return Example(
            file=sample.path,
            caption=f"Found {found} of {len(objects)}; {counts}",
            facts=dict(objects=len(objects), found=found, errors=errors),
            drawing=_draw(view, objects, boxes) if rank < DRAWN_EXAMPLES else None,
        )

    def _close_up(self, rank: int, box: Any) -> Example:
        sample, predicted = self._samples[box["image"]], self._names[box["label"]]
        truth = self._names[self._objects["label"][box["target"]]] if box["target"] >= 0 else None
        labelled = "Not labelled" if truth is None else f"Labelled {quoted(truth)}"
        sides, (corner, size) = np.array([sample.width, sample.height]), box["box"].reshape(2, 2)
        extent = np.minimum(sides, max(_SMALLEST_VIEW, _CONTEXT * size.max())).round()
        start = np.clip(corner + size / 2 - extent / 2, 0, sides - extent).round()
        rows = np.flatnonzero(self._objects["image"] == box["image"])
        objects = self._objects[rows]
        objects["kind"][rows != box["target"]] = RIGHT  # Only the disputed one stands out.
        corners, sizes = objects["box"][:, :2], objects["box"][:, 2:]
        in_view = objects[((corners < start + extent) & (corners + sizes > start)).all(1)]
        return Example(
            file=sample.path,
            caption=f"{labelled}, predicted {quoted(predicted)} ({box['score']:.2f})",
            facts=dict(
                truth=truth, predicted=predicted, score=float(box["score"]), box=box["box"].tolist()
            ),
            drawing=_draw(np.r_[start, extent].tolist(), in_view, box[None])
            if rank < DRAWN_EXAMPLES
            else None,
        )


def _draw(view: list[float], objects: np.ndarray, boxes: np.ndarray) -> Drawing:
    boxes = boxes[np.argsort(-boxes["score"], stable=True)]
    labels = Counter(np.r_[objects["label"], boxes["label"]].tolist())
    return Drawing(
        view=view,
        panels=[_panel("Truth", objects), _panel("Prediction", boxes)],
        legend=[label for label, _ in labels.most_common()],
    )


def _panel(title: str, table: np.ndarray) -> Panel:
    """Errors come first, so that they are drawn and named even in a crowd."""
    rows = table[np.argsort(table["kind"] == RIGHT, stable=True)[:_MOST_BOXES]]
    boxes = [
        Box(
            box=row["box"].round(1).tolist(),
            label=int(row["label"]),
            caption=_CAPTIONS[row["kind"]],
        )
        for row in rows
    ]
    return Panel(title=title, boxes=boxes)


def _of_image(table: np.ndarray, image: int) -> np.ndarray:
    return table[table["image"] == image]
