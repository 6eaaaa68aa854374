"""Score a COCO results file."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from math import isfinite
from typing import Any

import numpy as np
from hotcoco import mask as rle
from mmengine.logging import MMLogger

from ..data.corpus import Sample
from ..data.formats.coco import DetectionCorpus
from ..data.formats.coco_files import as_id
from ..data.formats.coco_objects import Rle, as_rle, outline_of, read_rle
from ..data.formats.image_index import shared_tail
from ..data.images import StrPath
from ..data.source import split_named
from ..data.text import clean_name, list_names, path_parts, read_json
from ..errors import UserError
from .coco_metric import CocoMetric
from .coco_scores import Detections

_FORM = "A results file is a list of {image_id, category_id, score, and bbox or segmentation}."
# How like one of the data's names a slip is, with and without that class's id beside it.
_ALIKE, _NEARLY_THE_SAME = 0.7, 0.85


def build_coco_metric(evaluator: Any) -> CocoMetric:
    """Build a config's evaluator, which `prepare_data` has fitted, to score a results file."""
    if not isinstance(evaluator, Mapping) or evaluator.get("type") != "shiftvit_mm.CocoMetric":
        raise UserError(
            "A results file is scored on COCO data. Use a detection config, with --data DIR."
        )
    return CocoMetric(**{key: value for key, value in evaluator.items() if key != "type"})


def score_predictions(evaluator: Any, results_file: StrPath) -> dict[str, float]:
    """Score a results file with a `CocoMetric`, or with the settings of one.

    An entry's `file_name` and `category_name`, which `predict` writes, count before its ids.
    """
    metric = evaluator if isinstance(evaluator, CocoMetric) else build_coco_metric(evaluator)
    entries = read_json(results_file)
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise UserError(f"{results_file} is not a list of predictions. {_FORM}")
    has_masks = all(entry.get("segmentation") for entry in entries)
    if not has_masks and not all(entry.get("bbox") for entry in entries):
        raise UserError(f"Not every entry of {results_file} has a box, nor every one a mask.")
    kinds = [kind for kind in metric.kinds if kind == "bbox" or has_masks]

    reader = _EntryReader(metric.corpus, with_masks="segm" in kinds)
    for number, entry in enumerate(entries, 1):
        try:
            reader.add(entry)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            fault = f"it has no {error}. {_FORM}" if isinstance(error, KeyError) else f"{error}."
            raise UserError(
                f"Entry {number} of {results_file} cannot be scored: {fault}"
            ) from error
    if reader.skipped == len(entries) > 0:
        raise UserError(f"No entry of {results_file} is of a validation image. Check --data.")
    if reader.skipped:
        MMLogger.get_current_instance().warning(
            f"{reader.skipped} entries have an empty box, or an image that is trained on or was "
            "dropped, and are not scored."
        )
    detections = reader.detections()
    if others := reader.other_classes:
        MMLogger.get_current_instance().warning(
            f"{others.total()} entries have a class that the data lacks "
            f"({list_names(list(others))}), "
            "and are not scored."
        )
    scores = metric.score(reader.samples, detections, kinds)
    return {f"{metric.prefix}/{key}": value for key, value in scores.items()}


class _EntryReader:
    """Sorts a results file's entries by validation image."""

    def __init__(self, corpus: DetectionCorpus, *, with_masks: bool) -> None:
        self.samples = list(corpus.splits["val"])
        self.skipped = 0
        self.other_classes: Counter[str] = Counter()
        self._corpus, self._with_masks = corpus, with_masks
        self._labels = {name: label for label, name in enumerate(corpus.classes)}
        self._rows: dict[int, list[tuple[Any, ...]]] = defaultdict(list)
        self._positions = {sample.image_id: n for n, sample in enumerate(self.samples)}
        self._ids_by_name = defaultdict(list)
        self._claims: dict[int | str, Sequence[str]] = {}
        paths = {sample.image_id: sample.path for sample in self.samples}
        for key, name in (corpus.val_file_names | paths).items():
            parts = path_parts(name) or [""]
            self._ids_by_name[parts[-1].casefold()].append((parts, key))

    def add(self, entry: dict[str, Any]) -> None:
        image_id = self._image_id(entry)
        position = None if image_id is None else self._positions.get(image_id)
        if position is None:
            self.skipped += 1
            return
        sample = self.samples[position]
        if "file_name" in entry and not sample.upright:
            raise ValueError(
                f"{sample.path} was labelled before its EXIF rotation, and `predict` turns it. "
                "Test the checkpoint itself"
            )
        mask = _mask(entry, sample) if self._with_masks or not entry.get("bbox") else None
        box = [float(value) for value in entry.get("bbox") or rle.to_bbox(mask or [])]
        score = float(entry["score"])
        if len(box) != 4 or not isfinite(sum(box) + score):
            raise ValueError("it needs a box of four numbers and a finite score")
        # The rule for annotations: a box without width or height is no object.
        if entry.get("bbox") and min(box[2:]) <= 0:
            self.skipped += 1
        else:
            self._rows[position].append((self._label(entry), score, box, mask))

    def detections(self) -> dict[int, Detections]:
        found = {row[0] for rows in self._rows.values() for row in rows}
        if found == {len(self._labels)}:
            raise UserError(
                f"No prediction has one of the data's classes ({list_names(list(self._labels))}). "
                "Check that the file belongs to this data."
            )
        columns = {position: zip(*rows, strict=True) for position, rows in self._rows.items()}
        return {
            position: Detections(np.array(labels), np.array(scores), np.array(boxes), list(masks))
            for position, (labels, scores, boxes, masks) in sorted(columns.items())
        }

    def _image_id(self, entry: dict[str, Any]) -> int | str | None:
        """None for an image of the training split."""
        if "file_name" not in entry:
            key = as_id(entry["image_id"])
            if key not in self._corpus.val_file_names:
                raise ValueError(f"the validation annotations have no image id {key!r}")
            return key
        wanted = path_parts(str(entry["file_name"])) or [""]
        namesakes = self._ids_by_name.get(wanted[-1].casefold(), [])
        depths = {key: shared_tail(wanted, parts) for parts, key in namesakes}
        best = [key for key, depth in depths.items() if depth == max(depths.values())]
        unmatched_folders = wanted[: -max(depths.values(), default=1)]
        if any(split_named(folder) == "train" for folder in unmatched_folders):
            return None
        if len(best) != 1:
            raise ValueError(f"{len(best)} validation images are called {entry['file_name']!r}")
        if (other := self._claims.setdefault(best[0], wanted)) != wanted:
            raise ValueError(
                f"{entry['file_name']!r} and {'/'.join(other)!r} name one validation image. "
                "Predict on the validation folder alone"
            )
        return best[0]

    def _label(self, entry: dict[str, Any]) -> int:
        names = self._corpus.names_by_id["val"]
        if "category_name" in entry:
            name = clean_name(str(entry["category_name"]))
            if name not in self._labels:
                if name not in self.other_classes:
                    self._check_spelling(name, names.get(as_id(entry.get("category_id"))))
                self.other_classes[name] += 1
        elif (key := as_id(entry["category_id"])) in names:
            name = names[key]
        else:
            raise ValueError(
                f"its category id {key!r} is not among {list_names(list(map(str, names)))}"
            )
        # A class that the data lacks has no objects, and so no AP.
        return self._labels.get(name, len(self._labels))

    def _check_spelling(self, name: str, name_of_id: str | None) -> None:
        """Refuse a name that the data lacks, if it is one of the data's but for a slip."""
        for known in self._labels:
            likeness = SequenceMatcher(None, name.casefold(), known.casefold()).ratio()
            # 'type_1' and 'type_2' are two classes, however alike.
            same_numbers = re.findall(r"\d+", name) == re.findall(r"\d+", known)
            if likeness >= (_ALIKE if known == name_of_id else _NEARLY_THE_SAME) and same_numbers:
                raise ValueError(f"its class {name!r} is spelt {known!r} in the data")


def _mask(entry: dict[str, Any], sample: Sample) -> Rle:
    if isinstance(outline := entry["segmentation"], dict):
        return read_rle(outline, sample.width, sample.height)
    polygons = [part for part in outline if len(part) >= 6]
    if polygons:
        outline_of([value for part in polygons for value in part], sample.width, sample.height)
    return as_rle(polygons, sample.width, sample.height)
