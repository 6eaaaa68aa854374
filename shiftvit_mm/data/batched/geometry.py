"""The rules for mmcv's resizes and flip, which mmseg and mmpretrain share.

The library's step itself draws, and it moves any label map, which is therefore exactly its own.
"""

from collections.abc import Collection
from functools import partial
from typing import Any

import mmcv
from mmcv.transforms import RandomChoiceResize, RandomFlip, RandomResize, Resize

from ...ops.augment.resample import FILTERS
from .packer import Results, Rule, Stage
from .pending import PendingImage

_FLIPPED_AXES = {None: (), "horizontal": (1,), "vertical": (0,), "diagonal": (0, 1)}


def geometry_rules(resize: type = Resize, flip: type = RandomFlip) -> dict[type, Rule]:
    """Return the rules for mmcv's steps, and for a library's own resize and flip."""
    resizing = Rule(Stage.RESIZE, _resize, partial(_is_plain_resize, kinds=(Resize, resize)))
    return {
        **dict.fromkeys((Resize, resize, RandomResize, RandomChoiceResize), resizing),
        **dict.fromkeys((RandomFlip, flip), Rule(Stage.CROP_AND_FLIP, _flip)),
    }


def has_filter(step: Any) -> bool:
    return (step.backend, step.interpolation) in FILTERS


def _is_plain_resize(step: Any, kinds: Collection[type]) -> bool:
    resize = getattr(step, "resize", step)
    return type(resize) in kinds and resize.scale is not None and has_filter(resize)


def _resize(step: Any, results: Results, image: PendingImage) -> None:
    resize, (height, width) = getattr(step, "resize", step), image.shape
    results["img"] = None  # Which the step passes over.
    scale = step(results)["scale"]
    new_width, new_height = (
        mmcv.rescale_size((width, height), scale) if resize.keep_ratio else scale
    )
    image.resize(new_height, new_width, resize.backend, resize.interpolation)
    factors = new_width / width, new_height / height
    results.update(img_shape=image.shape, scale_factor=factors, keep_ratio=resize.keep_ratio)


def _flip(step: Any, results: Results, image: PendingImage) -> None:
    for axis in _FLIPPED_AXES[step(results)["flip_direction"]]:
        image.flip(axis)
