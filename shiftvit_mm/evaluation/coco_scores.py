"""COCO's box and mask figures, computed by hotcoco from the form that the loader reads."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from hotcoco import COCO, COCOeval
from hotcoco import mask as rle

from ..data.corpus import Sample
from ..data.detection_limit import COCO_LIMIT
from ..data.formats.coco_objects import CocoObject, Rle, coco_segmentation

FIGURES = (
    *("mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l"),
    *("AR_1", "AR_10", "AR_100", "AR_s", "AR_m", "AR_l"),
)


class Detections(NamedTuple):
    """One image's predictions. Boxes are x, y, width and height; labels are the corpus's."""

    labels: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray
    masks: list[Rle] | None = None
    mask_scores: np.ndarray | None = None


class Scores(NamedTuple):
    """`by_class` has the AP of each label that has objects."""

    figures: dict[str, float]
    by_class: dict[int, float]


def encode_masks(masks: np.ndarray) -> list[Rle]:
    """Encode N x H x W booleans. RLE runs down columns, and OpenCV transposes fastest."""
    return [rle.encode(cv2.transpose(mask).T) for mask in masks.view(np.uint8)]


class CocoScorer:
    """Scores detections on samples.

    Args:
        samples: The validation images.
        class_count: The number of labels.
        needs_masks: Whether an object without a mask is ignored.
        limit: How many detections of a class count in one image.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        class_count: int,
        *,
        needs_masks: bool,
        limit: int = COCO_LIMIT,
    ) -> None:
        self._limit = limit
        # Ids are positions: those in a user's file may be 0 or text, and must not decide ties.
        objects = [
            (number, found)
            for number, sample in enumerate(samples, 1)
            for found in map(CocoObject._make, sample.target)
        ]
        self._truth = COCO.from_arrays(
            [dict(id=n, width=s.width, height=s.height) for n, s in enumerate(samples, 1)],
            [dict(id=label + 1, name=str(label)) for label in range(class_count)],
            np.array([number for number, _ in objects], np.int64),
            np.array([found.label + 1 for _, found in objects], np.int64),
            np.array([found.box for _, found in objects]).reshape(-1, 4),
            area=np.array([found.area for _, found in objects], float),
            iscrowd=np.array([o.crowd or (needs_masks and not o.mask) for _, o in objects], bool),
            segmentation=[_outline(found) for _, found in objects] if needs_masks else None,
        )

    def score(self, detections: Mapping[int, Detections], kind: str) -> Scores:
        """`detections` are keyed by the sample's position; `kind` is 'bbox' or 'segm'."""
        evaluation = self._prepare(detections, kind)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summary_lines()
        # COCO divides with an epsilon, which leaves a perfect score a hair under 1.
        stats = np.round(evaluation.stats, 14).tolist()
        names = [f"{kind}_{name}".replace("AR_100", f"AR_{self._limit}") for name in FIGURES]
        figures = dict(zip(names, stats, strict=True))
        by_class = {
            int(key.removeprefix("AP/")): value
            for key, value in evaluation.get_results(per_class=True).items()
            if key.startswith("AP/") and value >= 0
        }
        return Scores(figures, by_class)

    def evaluate_boxes(self, detections: Mapping[int, Detections]) -> COCOeval:
        """Evaluate for all sizes together, and at the highest limit on detections alone."""
        evaluation = self._prepare(detections, "bbox")
        params = evaluation.params
        params.area_rng, params.area_rng_lbl = params.area_rng[:1], params.area_rng_lbl[:1]
        params.max_dets = params.max_dets[-1:]
        evaluation.evaluate()
        evaluation.accumulate()
        return evaluation

    def _prepare(self, detections: Mapping[int, Detections], kind: str) -> COCOeval:
        rows = np.concatenate(
            [np.empty((0, 7)), *(_rows(*item, kind) for item in detections.items())]
        )
        if kind == "segm" and len(rows):
            masks = [mask for found in detections.values() for mask in found.masks or []]
            results = self._truth.load_res(rows, segmentation=list(masks))
            # A mask counts as small or large by its own area, not by its box's.
            results.update_anns(ids=np.arange(1, len(masks) + 1), area=rle.area(masks))
        else:
            results = self._truth.load_res(rows)
        evaluation = COCOeval(self._truth, results, kind)
        evaluation.params.max_dets = [1, 10, self._limit]
        return evaluation


def _outline(found: CocoObject) -> Any:
    x, y, width, height = found.box
    corners = [x, y, x + width, y, x + width, y + height, x, y + height]
    return coco_segmentation(found.mask) if found.mask else [corners]


def _rows(position: int, found: Detections, kind: str) -> np.ndarray:
    scores = found.mask_scores if kind == "segm" and found.mask_scores is not None else found.scores
    return np.column_stack(
        [np.full(len(scores), position + 1), found.boxes, scores, found.labels + 1]
    )
