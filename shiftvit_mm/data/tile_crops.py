"""Training steps that cut one tile out of a large image. The recipe then treats it as an image."""

from dataclasses import dataclass
from itertools import filterfalse
from typing import Any

import cv2
import numpy as np
from hotcoco import mask as rle

from ..models.tiling.grid import OVERLAP, ZOOM_OUT
from ..utils.config import type_of
from ..utils.rle import decode_region
from .formats.coco_objects import as_rle
from .formats.mask_values import IGNORED
from .pixels import MID_GREY
from .tiles import reads_files

# The other crops fall anywhere, and so teach what is not an object.
_ON_AN_OBJECT = 0.75
# A box of which a crop shows less than this share may hold nothing of its object.
_SLIVER = 0.25
_TRIES = 5


def with_object_crop(pipeline: list[Any], side: int) -> list[Any]:
    """The crop comes before the labels are loaded, so that no mask is drawn at full size."""
    place = 1 + next((n for n, step in enumerate(pipeline) if "LoadImage" in type_of(step)), 0)
    return [*pipeline[:place], CropObjects(side), *pipeline[place:]]


def with_label_map_crop(pipeline: list[Any], side: int) -> list[Any]:
    return [*filter(reads_files, pipeline), CropLabelMap(side), *filterfalse(reads_files, pipeline)]


@dataclass(frozen=True)
class CropObjects:
    """Cuts a square of `side` pixels, or a larger one where tiles would zoom out for an object."""

    side: int

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        instances, size = results["instances"], np.array(results["img"].shape[1::-1])
        boxes = np.array([instance["bbox"] for instance in instances], float).reshape(-1, 4)
        real = [n for n, instance in enumerate(instances) if not instance["ignore_flag"]]
        target, side = None, self.side
        if real and np.random.rand() < _ON_AN_OBJECT:
            target = boxes[np.random.choice(real)]
            while max(target[2:] - target[:2]) > side and side < max(size):
                side = min(side * ZOOM_OUT, int(max(size)))
        corners = [_random_corner(size, side, target) for _ in range(_TRIES)]
        corner = min(corners, key=lambda corner: _slivers(boxes, corner, side).sum())
        _cut_image(results, corner, side)
        is_sliver = _slivers(boxes, corner, side)
        parts = (
            _visible_part(instances[n], corner, side, is_sliver[n])
            for n in np.flatnonzero(_visible_shares(boxes, corner, side))
        )
        results["instances"] = [part for part in parts if part]
        return results


@dataclass(frozen=True)
class CropLabelMap:
    """Cuts a square of `side` pixels, mostly around a class that is not the image's commonest."""

    side: int

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        labels, target = results["gt_seg_map"], None
        if np.random.rand() < _ON_AN_OBJECT and (present := classes_by_area(labels)):
            is_chosen = labels == np.random.choice(present[1:] or present)
            counts = np.count_nonzero(is_chosen, axis=1)
            y = np.random.choice(len(counts), p=counts / counts.sum())
            x = np.random.choice(np.flatnonzero(is_chosen[y]))
            target = np.array([x, y, x + 1, y + 1])
        corner = _random_corner(np.array(labels.shape[::-1]), self.side, target)
        _cut_image(results, corner, self.side)
        results["gt_seg_map"] = _cut(labels, corner, self.side, IGNORED)
        return results


def classes_by_area(labels: np.ndarray) -> list[int]:
    """Return the labels in an 8-bit map, the commonest first."""
    areas = cv2.calcHist([labels], [0], None, [IGNORED], [0, IGNORED]).ravel()
    return [label for label in np.argsort(-areas, kind="stable").tolist() if areas[label]]


def _random_corner(size: np.ndarray, side: int, target: np.ndarray | None) -> np.ndarray:
    """The left and top of a square within the image, which holds the box `target`."""
    low, high = np.zeros(2), np.maximum(size - side, 0)
    if target is not None:
        low, high = np.sort([np.ceil(target[2:]) - side, target[:2]], axis=0).clip(low, high)
    return np.random.randint(low.astype(int), high.astype(int) + 1)


def _cut(pixels: np.ndarray, corner: np.ndarray, side: int, fill: int) -> np.ndarray:
    """An image smaller than the square is padded, and so keeps its scale."""
    part = pixels[corner[1] : corner[1] + side, corner[0] : corner[0] + side]
    square = np.full((side, side, *pixels.shape[2:]), fill, pixels.dtype)
    square[: part.shape[0], : part.shape[1]] = part
    return square


def _cut_image(results: dict[str, Any], corner: np.ndarray, side: int) -> None:
    image, shape = _cut(results["img"], corner, side, MID_GREY), (side, side)
    results.update(img=image, img_shape=shape, ori_shape=shape, height=side, width=side)


def _within(boxes: np.ndarray, corner: np.ndarray, side: int) -> np.ndarray:
    return (boxes - np.tile(corner, 2)).clip(0, side)


def _extents(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 2:] - boxes[..., :2]


def _visible_shares(boxes: np.ndarray, corner: np.ndarray, side: int) -> np.ndarray:
    return _extents(_within(boxes, corner, side)).prod(axis=1) / _extents(boxes).prod(axis=1)


def _slivers(boxes: np.ndarray, corner: np.ndarray, side: int) -> np.ndarray:
    shares = _visible_shares(boxes, corner, side)
    is_thin = _extents(_within(boxes, corner, side)).min(axis=1) < OVERLAP * side
    return (shares > 0) & (shares < _SLIVER) & is_thin


def _visible_part(
    instance: dict[str, Any], corner: np.ndarray, side: int, is_sliver: bool
) -> dict[str, Any] | None:
    """A cut object's box closes around what is left of its mask."""
    whole, mask = np.array(instance["bbox"], float), instance["mask"]
    box = _within(whole, corner, side)
    if isinstance(mask, dict):
        region, left, top = decode_region(mask)
        x, y = (left, top) - corner
        pixels = np.zeros((side, side), np.uint8, order="F")
        part = region[max(0, -y) : max(0, side - y), max(0, -x) : max(0, side - x)]
        pixels[max(0, y) :, max(0, x) :][: part.shape[0], : part.shape[1]] = part
        mask = rle.encode(pixels)
    else:
        mask = [(np.reshape(outline, (-1, 2)) - corner).ravel().tolist() for outline in mask]
    if mask and not np.allclose(_extents(box), _extents(whole)):
        left, top, width, height = rle.to_bbox(as_rle(mask, side, side))
        box = np.array([left, top, left + width, top + height], float)
    if _extents(box).min() < 1:
        return None
    is_ignored = instance["ignore_flag"] or (is_sliver and not mask)
    return instance | dict(bbox=box.tolist(), mask=mask, ignore_flag=int(is_ignored))
