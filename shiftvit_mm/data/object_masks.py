"""Instance masks for training, kept as runs of pixels until something asks for a bitmap."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cv2
import mmcv
import numpy as np
from mmdet.datasets.transforms import LoadAnnotations
from mmdet.structures.bbox import BaseBoxes, HorizontalBoxes, get_box_type
from mmdet.structures.mask import BitmapMasks

from ..errors import UserError
from ..registry import TRANSFORMS
from ..utils.runs import Runs
from .formats.coco_objects import as_rle

# The steps through the columns and through the rows.
_FLIP_STEPS = {"horizontal": (-1, 1), "vertical": (1, -1), "diagonal": (-1, -1)}


class EncodedMasks(BitmapMasks):
    """`BitmapMasks`, pixel for pixel, of which the recipes' transforms need only the runs.

    Any other use draws `masks`. The pixels may then be edited in place, so they take over.
    """

    def __init__(self, runs: Runs, height: int, width: int) -> None:
        self._runs, self.height, self.width = runs, height, width

    @cached_property
    def masks(self) -> np.ndarray:
        masks = np.zeros((len(self), self.height, self.width), np.uint8)
        for mask, edges in zip(masks, self._runs.parts(), strict=True):
            if len(edges):
                _draw(edges, mask)
        return masks

    @property
    def _is_drawn(self) -> bool:
        return "masks" in vars(self)

    def to_runs(self) -> Runs:
        return Runs.from_bitmaps(self.masks) if self._is_drawn else self._runs

    def __len__(self) -> int:
        return len(self.masks) if self._is_drawn else len(self._runs.offsets) - 1

    def __repr__(self) -> str:
        return f"EncodedMasks(num_masks={len(self)}, height={self.height}, width={self.width})"

    def __getitem__(self, index: Any) -> BitmapMasks:
        if self._is_drawn or isinstance(index, tuple):
            return super().__getitem__(index)
        edges, offsets = self._runs
        chosen = np.ravel(np.arange(len(self))[index])
        parts = [edges[offsets[n] : offsets[n + 1]] for n in chosen]
        return EncodedMasks(Runs.from_parts(parts), self.height, self.width)

    @classmethod
    def cat(cls, masks: Sequence[BitmapMasks]) -> BitmapMasks:
        sizes = {(each.height, each.width) for each in masks}
        if len(sizes) != 1 or any(not isinstance(each, cls) or each._is_drawn for each in masks):
            return BitmapMasks.cat(masks)
        parts = [edges for each in masks for edges in each.to_runs().parts()]
        return cls(Runs.from_parts(parts), *sizes.pop())

    def flip(self, flip_direction: str = "horizontal") -> BitmapMasks:
        if self._is_drawn:
            return super().flip(flip_direction)
        across, down = _FLIP_STEPS[flip_direction]
        return self._remap(np.arange(self.width)[::across], np.arange(self.height)[::down])

    def rescale(self, scale: Any, interpolation: str = "nearest") -> BitmapMasks:
        width, height = mmcv.rescale_size((self.width, self.height), scale)
        return self.resize((height, width), interpolation)

    def resize(self, out_shape: tuple[int, int], interpolation: str = "nearest") -> BitmapMasks:
        if self._is_drawn or interpolation != "nearest":
            return super().resize(out_shape, interpolation)
        return self._remap(_nearest(self.width, out_shape[1]), _nearest(self.height, out_shape[0]))

    def crop(self, bbox: np.ndarray) -> BitmapMasks:
        if self._is_drawn:
            return super().crop(bbox)
        left, top, right, bottom = bbox.clip(0, [self.width, self.height] * 2)
        return self._remap(
            np.arange(left, max(right, left + 1)), np.arange(top, max(bottom, top + 1))
        )

    def pad(self, out_shape: tuple[int, int], pad_val: Any = 0) -> BitmapMasks:
        height, width = out_shape
        if self._is_drawn or pad_val != 0 or height < self.height or width < self.width:
            return super().pad(out_shape, pad_val)
        return EncodedMasks(self._runs, height, width)

    @property
    def areas(self) -> np.ndarray:
        if self._is_drawn:
            return super().areas
        edges, offsets = self._runs
        areas = (edges[:, 2:] - edges[:, :2]).prod(axis=1)
        return np.diff(np.append(0, areas.cumsum())[offsets]).astype(np.uint64)

    def get_bboxes(self, dst_type: Any = "hbox") -> BaseBoxes:
        if self._is_drawn or get_box_type(dst_type)[1] is not HorizontalBoxes:
            return super().get_bboxes(dst_type)
        boxes = [_bounds(edges) if len(edges) else (0, 0, 0, 0) for edges in self._runs.parts()]
        return HorizontalBoxes(np.array(boxes, np.float32).reshape(-1, 4))

    def _remap(self, columns: np.ndarray, rows: np.ndarray) -> "EncodedMasks":
        return EncodedMasks(self._runs.remap(columns, rows), len(rows), len(columns))


def _nearest(old: int, new: int) -> np.ndarray:
    """The pixel that each new one copies. OpenCV is asked, since its roundings decide."""
    pixels = np.arange(old, dtype=np.int32)[None]
    return cv2.resize(pixels, (new, 1), interpolation=cv2.INTER_NEAREST)[0]


def _bounds(edges: np.ndarray) -> tuple[int, int, int, int]:
    left, top, right, bottom = edges.T
    return left.min(), top.min(), right.max(), bottom.max()


def _draw(edges: np.ndarray, mask: np.ndarray) -> None:
    """Mark each run's corners. A pixel is set if an odd number lie above and to the left of it."""
    left, top, right, bottom = _bounds(edges)
    corners = np.zeros((bottom - top + 1, right - left + 1), np.uint8)
    np.bitwise_xor.at(
        corners, (edges[:, 1::2, None] - top, edges[:, None, ::2] - left), np.uint8(1)
    )
    mask[top:bottom, left:right] = cv2.integral(corners)[1:-1, 1:-1].astype(np.uint8) & 1


@TRANSFORMS.register_module()
class LoadObjects(LoadAnnotations):
    """mmdet's `LoadAnnotations`, with its arguments. It draws no bitmap."""

    def _load_masks(self, results: dict[str, Any]) -> None:
        if not self.poly2mask:
            return super()._load_masks(results)
        height, width = results["ori_shape"]
        rles = [as_rle(instance["mask"], width, height) for instance in results["instances"]]
        if any(tuple(mask["size"]) != (height, width) for mask in rles):
            raise UserError(
                f"A mask of {results.get('img_path')} has another size than the image, which is "
                f"{width}x{height}. Export the labels again."
            )
        results["gt_masks"] = EncodedMasks(Runs.from_rles(rles, height), height, width)
        is_ignored = [item["ignore_flag"] or not item["mask"] for item in results["instances"]]
        results["gt_ignore_flags"] = np.array(is_ignored, bool)
