"""Instance masks for training, decoded at the model's input size and not the image's."""

from functools import cached_property
from typing import Any

import cv2
import mmcv
import numpy as np
from hotcoco import mask as rle
from mmdet.datasets.transforms import LoadAnnotations
from mmdet.structures.mask import BitmapMasks

from ..registry import TRANSFORMS
from .formats.coco_objects import Rle, as_rle

# OpenCV's flip codes for a transposed mask.
_FLIP_CODES = {"horizontal": 0, "vertical": 1, "diagonal": -1}


class EncodedMasks(BitmapMasks):
    """Stays RLE through flips until it is resized, so one mask at a time has the full size."""

    def __init__(self, rles: list[Rle], height: int, width: int, flips: tuple[str, ...] = ()):
        self.height, self.width = height, width
        self._rles, self._flips = rles, flips

    @cached_property
    def masks(self) -> np.ndarray:
        return self._draw(self.height, self.width)

    @property
    def _is_drawn(self) -> bool:
        """Once drawn, the pixels may have been edited in place."""
        return "masks" in vars(self)

    def __len__(self) -> int:
        return len(self.masks if self._is_drawn else self._rles)

    def flip(self, flip_direction: str = "horizontal") -> BitmapMasks:
        if self._is_drawn:
            return super().flip(flip_direction)
        return EncodedMasks(self._rles, self.height, self.width, (*self._flips, flip_direction))

    def rescale(self, scale: Any, interpolation: str = "nearest") -> BitmapMasks:
        width, height = mmcv.rescale_size((self.width, self.height), scale)
        return self.resize((height, width), interpolation)

    def resize(self, out_shape: tuple[int, int], interpolation: str = "nearest") -> BitmapMasks:
        if self._is_drawn or interpolation != "nearest":
            return super().resize(out_shape, interpolation)
        resized = BitmapMasks([], *out_shape)
        resized.masks = self._draw(*out_shape)  # The constructor would copy them.
        return resized

    def _draw(self, height: int, width: int) -> np.ndarray:
        masks = np.empty((len(self._rles), height, width), np.uint8)
        for encoded, mask in zip(self._rles, masks, strict=True):
            columns: np.ndarray = rle.decode(encoded).T
            for flip in self._flips:
                columns = cv2.flip(columns, _FLIP_CODES[flip])
            columns = cv2.resize(columns, (height, width), interpolation=cv2.INTER_NEAREST)
            cv2.transpose(columns, mask)
        return masks


@TRANSFORMS.register_module()
class LoadObjects(LoadAnnotations):
    """mmdet's `LoadAnnotations`, with its arguments. Masks stay encoded until they are resized."""

    def _load_masks(self, results: dict[str, Any]) -> None:
        if not self.poly2mask:
            return super()._load_masks(results)
        height, width = results["ori_shape"]
        outlines = [instance["mask"] for instance in results["instances"]]
        rles = [as_rle(outline, width, height) for outline in outlines]
        results["gt_masks"] = EncodedMasks(rles, height, width)
        is_ignored = [item["ignore_flag"] or not item["mask"] for item in results["instances"]]
        results["gt_ignore_flags"] = np.array(is_ignored, bool)
