"""What became of each predicted box and each object, at an IoU of 0.5."""

from typing import NamedTuple

import numpy as np
from hotcoco import COCOeval
from hotcoco.primitives import bbox_iou

from ...data.formats.coco_objects import CocoObject
from ..coco_metric import ScoredDetections
from .confusion import Confusion

MATCH_IOU, BACKGROUND_IOU = 0.5, 0.1
# The kinds of error of TIDE (Bolya et al., 2020), with hotcoco's names for them.
ERRORS = {
    "class": "Cls",
    "place": "Loc",
    "class_and_place": "Both",
    "duplicate": "Dupe",
    "background": "Bkg",
    "missed": "Miss",
}
RIGHT = "right"
# An object without a match, which is not missed: a box has it in the wrong class or place.
NEARLY_FOUND = "nearly_found"

_BOX_FIELDS = [("image", np.int32), ("label", np.int32), ("box", float, 4), ("kind", object)]
OBJECT = np.dtype([*_BOX_FIELDS, ("area", float)])
# `target` is the row of the object that the box matches or is wrong about, or -1.
PREDICTION = np.dtype([*_BOX_FIELDS, ("score", float), ("target", np.int32)])


class Matches(NamedTuple):
    """Two tables in the order of the images, without crowds and the boxes that lie on them."""

    objects: np.ndarray
    predictions: np.ndarray

    def above(self, threshold: float) -> "Matches":
        """Keep the boxes with at least this score, and give every row its `kind`.

        Matching goes by falling score, so that the boxes which stay keep their matches.
        """
        objects = self.objects.copy()
        predictions = self.predictions[self.predictions["score"] >= threshold]
        is_right = predictions["target"] >= 0
        predictions["kind"] = RIGHT
        wrong = np.flatnonzero(~is_right)
        images, starts = np.unique(predictions["image"][wrong], return_index=True)
        first_objects, last_objects = np.searchsorted(objects["image"], [images, images + 1])
        for rows, first, last in zip(
            np.split(wrong, starts)[1:], first_objects, last_objects, strict=True
        ):
            kinds, targets = _classify(predictions[rows], objects[first:last])
            predictions["kind"][rows] = kinds
            predictions["target"][rows] = np.where(targets < 0, -1, first + targets)
        objects["kind"] = "missed"
        is_near = np.isin(predictions["kind"], ["class", "place"])
        objects["kind"][predictions["target"][is_near]] = NEARLY_FOUND
        objects["kind"][predictions["target"][is_right]] = RIGHT
        return Matches(objects, predictions)

    def confusion(self, class_count: int) -> Confusion:
        """Count each object and each box once. An object goes to its match, or else to the best
        box of another class on it. What is left on either side goes to the background."""
        objects, predictions = self.objects, self.predictions
        is_right = predictions["kind"] == RIGHT
        claims = np.flatnonzero(is_right | (predictions["kind"] == "class"))
        claims = claims[np.lexsort([-predictions["score"][claims], ~is_right[claims]])]
        targets, winners = np.unique(predictions["target"][claims], return_index=True)
        taken_for = np.full(len(objects), class_count)
        taken_for[targets] = predictions["label"][claims[winners]]
        spare = np.delete(predictions["label"], claims[winners])
        truth = np.r_[objects["label"], np.full(len(spare), class_count)]
        return Confusion(truth, np.r_[taken_for, spare], class_count)


def read_matches(scored: ScoredDetections, evaluation: COCOeval) -> Matches:
    """Take the matches from `evaluation`, whose ids count the objects and the boxes from 1."""
    diagnostics = evaluation.image_diagnostics(MATCH_IOU, score_thr=np.inf)
    objects = np.array(
        [
            (image, found.label, found.box, None, found.area)
            for image, sample in enumerate(scored.samples)
            for found in map(CocoObject._make, sample.target)
        ],
        OBJECT,
    )
    predictions = np.zeros(sum(len(d.scores) for d in scored.detections.values()), PREDICTION)
    end = 0
    for image, found in scored.detections.items():
        rows = predictions[end : (end := end + len(found.scores))]
        rows["image"], rows["label"] = image, found.labels
        rows["box"], rows["score"] = found.boxes, found.scores
    counted_objects, counted = (_rows(diagnostics[key]) for key in ("gt_status", "dt_status"))
    pairs = np.array(list(diagnostics["dt_match"].items()), int).reshape(-1, 2) - 1
    predictions["target"] = -1
    predictions["target"][pairs[:, 0]] = np.searchsorted(counted_objects, pairs[:, 1])
    predictions = predictions[counted]
    predictions = predictions[predictions["label"] < len(scored.classes)]
    return Matches(objects[counted_objects], predictions[predictions["image"].argsort(stable=True)])


def _rows(by_id: dict[int, str]) -> np.ndarray:
    return np.sort(np.fromiter(by_id, int)) - 1


def _classify(boxes: np.ndarray, objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kind of each of one image's unmatched boxes, and the object that it is wrong about."""
    if not len(objects):
        return np.full(len(boxes), "background"), np.full(len(boxes), -1)
    ious = bbox_iou(boxes["box"].copy(), objects["box"].copy(), np.zeros(len(objects), bool))
    is_same = boxes["label"][:, None] == objects["label"]
    same, other = ious * is_same, ious * ~is_same
    same_iou, other_iou = same.max(1), other.max(1)
    rules = {
        "place": ((same_iou >= BACKGROUND_IOU) & (same_iou <= MATCH_IOU), same.argmax(1)),
        "class": (other_iou >= MATCH_IOU, other.argmax(1)),
        "duplicate": (same_iou >= MATCH_IOU, same.argmax(1)),
        "class_and_place": (other_iou > BACKGROUND_IOU, other.argmax(1)),
    }
    conditions, targets = zip(*rules.values(), strict=True)
    return np.select(conditions, list(rules), "background"), np.select(conditions, targets, -1)
