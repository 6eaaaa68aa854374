"""Detection: boxes and masks, written as COCO results."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from hotcoco import mask as rle
from PIL import Image

from ..data.detection import TILES
from ..errors import UserError
from ..utils.files import write_atomically
from ..utils.rle import decode_region
from .base import DRAWING_THRESHOLD, InferenceSpec, Origin, Result, Write, as_rle
from .canvas import Canvas
from .classes import Classes

_CLASS_HEADS = ("panoptic_fusion_head", "roi_head.bbox_head", "bbox_head", "mask_head", "rpn_head")


@dataclass(frozen=True, eq=False)
class Detections(Result):
    """Objects, best first. `boxes` is N x 4: left, top, right and bottom, in the image's pixels."""

    names: list[str]
    scores: np.ndarray
    labels: np.ndarray = field(repr=False)
    boxes: np.ndarray = field(repr=False)
    encoded_masks: list[dict[str, Any]] | None = field(repr=False)

    @classmethod
    def from_sample(cls, image: np.ndarray, classes: Classes, sample: Any) -> Self:
        if "pred_instances" not in sample:
            raise UserError(
                "This model gives a panoptic map and no objects. If it is a MaskFormer, pass its "
                "config with model.test_cfg.instance_on=True."
            )
        found = sample.pred_instances.cpu().numpy()
        masks = [as_rle(mask) for mask in found.masks] if "masks" in found else None
        # Heads that predict masks alone, such as SOLO's, leave the boxes out or at zero.
        has_boxes = masks is None or ("bboxes" in found and found.bboxes.any())
        boxes = found.bboxes if has_boxes else _enclosing_boxes(found.masks)
        labels = found.labels.astype(np.int64)  # CrowdDet's are floats.
        names = [classes.names[label] for label in labels]
        unsorted = cls(image, classes, names, found.scores, labels, boxes, masks)
        return unsorted._take(np.argsort(-found.scores, kind="stable"))

    def __len__(self) -> int:
        return len(self.names)

    def above(self, threshold: float) -> Self:
        """Return only the objects that score at least `threshold`."""
        return self._take(np.flatnonzero(self.scores >= threshold))

    @property
    def masks(self) -> np.ndarray | None:
        """N x height x width booleans, decoded on each use. None for a model without masks."""
        if self.encoded_masks is None:
            return None
        masks = [rle.decode(mask) for mask in self.encoded_masks]
        return np.array(masks, bool).reshape(len(self), *self.image.shape[:2])

    def draw(self, threshold: float = DRAWING_THRESHOLD) -> Image.Image:
        shown = self.above(threshold)
        extents = (shown.boxes[:, 2:] - shown.boxes[:, :2]).max(axis=1)
        canvas = Canvas(self.image, self.classes, np.median(extents) if len(shown) else math.inf)
        for mask, label in zip(shown.encoded_masks or [], shown.labels, strict=False):
            canvas.tint(*decode_region(mask), label)
        for box, label, score in zip(shown.boxes, shown.labels, shown.scores, strict=True):
            canvas.box(box, label)
            canvas.label(box[0], box[1], label, score)
        return canvas.finish()

    def to_dict(self) -> dict[str, Any]:
        """Return COCO's fields, in which `bbox` is left, top, width and height."""
        detections = []
        for index, (left, top, right, bottom) in enumerate(self.boxes.tolist()):
            entry = {
                "category_id": self.classes.category_ids[self.labels[index]],
                "category_name": self.names[index],
                "bbox": [left, top, right - left, bottom - top],
                "score": float(self.scores[index]),
            }
            if self.encoded_masks is not None:
                entry["segmentation"] = self.encoded_masks[index]
            detections.append(entry)
        return {"detections": detections}

    def _take(self, indices: np.ndarray) -> Self:
        masks = self.encoded_masks
        return replace(
            self,
            names=[self.names[index] for index in indices],
            scores=self.scores[indices],
            labels=self.labels[indices],
            boxes=self.boxes[indices],
            encoded_masks=masks and [masks[index] for index in indices],
        )


def _enclosing_boxes(masks: Iterable[np.ndarray]) -> np.ndarray:
    corners = [Image.fromarray(mask).getbbox() or (0, 0, 0, 0) for mask in masks]
    return np.array(corners, np.float32).reshape(-1, 4)


@contextmanager
def _open_coco_results(path: Path, top_k: int) -> Iterator[Write]:
    with write_atomically(path) as partial, partial.open("w", encoding="ascii") as file:
        separator = ""

        def write(origin: Origin, result: Detections) -> None:
            nonlocal separator
            # COCO names each image after its id.
            image_id = int(origin.stem) if origin.stem.isdecimal() else origin.stem
            source = {"image_id": image_id, "file_name": origin.file_name}
            if origin.frame is not None:
                source["frame"] = origin.frame
            for entry in result.to_dict()["detections"]:
                file.write(f"{separator}\n{json.dumps(source | entry)}")
                separator = ","

        file.write("[")
        yield write
        file.write("\n]\n")


def _class_count(model: Any) -> int:
    """A panoptic model counts stuff too. Of a cascade's heads, any will do."""
    parts = dict(model.named_modules())
    head = next(parts[name] for name in _CLASS_HEADS if name in parts)
    return next(part.num_classes for part in head.modules() if hasattr(part, "num_classes"))


SPEC = InferenceSpec(
    task="detection",
    result=Detections,
    class_count=_class_count,
    model_module="shiftvit_mm.models.detection",
    output="results.json",
    open_writer=_open_coco_results,
    tiles=TILES,
)
