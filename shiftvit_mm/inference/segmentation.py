"""Segmentation: a label for each pixel, written as palette PNG masks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from PIL import Image

from ..data.segmentation import TILES
from ..utils.files import write_atomically, write_text
from .base import DRAWING_THRESHOLD, InferenceSpec, Origin, Result, Write, as_rle
from .canvas import Canvas, bands
from .classes import Classes

_PALETTE_SIZE = 256
_SMALLEST_NAMED_SHARE = 0.003
_LABELLING_SIDE = 256


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation(Result):
    """`labels` is height x width, and indexes `classes.names`."""

    labels: np.ndarray = field(repr=False)

    @classmethod
    def from_sample(cls, image: np.ndarray, classes: Classes, sample: Any) -> Self:
        dtype = np.uint8 if len(classes.names) <= _PALETTE_SIZE else np.uint16
        return cls(image, classes, sample.pred_sem_seg.data[0].cpu().numpy().astype(dtype))

    def __repr__(self) -> str:
        return f"Segmentation(names={self.names})"

    @property
    def names(self) -> list[str]:
        """The classes in the image, largest first."""
        return [self.classes.names[label] for label in _areas(self.labels)]

    def to_mask(self) -> Image.Image:
        """Return the labels as a palette image, or as a 16-bit one past 256 classes."""
        mask = Image.fromarray(self.labels)
        if self.labels.dtype == np.uint8:
            mask.putpalette(self.classes.colours.tobytes())
        return mask

    def draw(self, threshold: float = DRAWING_THRESHOLD) -> Image.Image:
        canvas = Canvas(self.image, self.classes)
        canvas.tint_all(self.labels)
        step = -(-max(self.labels.shape) // _LABELLING_SIDE)
        coarse = self.labels[::step, ::step]
        for label, area in _areas(coarse).items():
            if area >= _SMALLEST_NAMED_SHARE * coarse.size:
                region = np.pad(coarse == label, 1).astype(np.uint8)
                depth = cv2.distanceTransform(region, cv2.DIST_L2, 3)[1:-1, 1:-1]
                y, x = divmod(int(depth.argmax()), depth.shape[1])
                canvas.label(x * step, y * step, label, centred=True)
        return canvas.finish()

    def to_dict(self) -> dict[str, Any]:
        """Return each class in the image with its area in pixels and its mask in COCO's RLE."""
        segments = []
        for label, area in _areas(self.labels).items():
            name, mask = self.classes.names[label], as_rle(self.labels == label)
            segments.append({"label": label, "name": name, "area": area, "segmentation": mask})
        return {"segments": segments}


def _areas(labels: np.ndarray) -> dict[int, int]:
    count = int(labels.max()) + 1
    areas = np.sum([np.bincount(labels[b].ravel(), minlength=count) for b in bands(labels)], axis=0)
    order = np.argsort(-areas, kind="stable").tolist()
    return {label: int(areas[label]) for label in order if areas[label]}


@contextmanager
def _open_masks(folder: Path, top_k: int) -> Iterator[Write]:
    legend_written = False

    def write(origin: Origin, result: Segmentation) -> None:
        nonlocal legend_written
        with write_atomically(folder / f"{origin.stem}.png", sync=False) as partial:
            result.to_mask().save(partial, compress_level=1)
        if not legend_written:
            lines = "".join(f"{' '.join(name.splitlines())}\n" for name in result.classes.names)
            write_text(folder / "classes.txt", lines)
            legend_written = True

    yield write


SPEC = InferenceSpec(
    task="segmentation",
    result=Segmentation,
    class_count=lambda model: model.num_classes,
    model_module="shiftvit_mm.models.segmentation",
    output="masks",
    open_writer=_open_masks,
    tiles=TILES,
)
