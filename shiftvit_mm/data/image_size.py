"""Read the size at which a recipe shows images to its model, and scale the recipe to another."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mmengine import Config

from ..errors import UserError
from ..utils.config import as_list, entries_in, type_of

SMALLEST_SIZE, LARGEST_SIZE = 16, 4096
# A recipe limits both sides, as in (1333, 800). Its size is the long side that a 4:3 photo gets.
_PHOTO_ASPECT = 4 / 3
_COARSEST_STRIDE = 32
_SIZED_TYPES = re.compile("Resize|Crop|Pad|Mosaic|MixUp|Affine|Shortest|DataPreProcessor")
_SCALES = ("scale", "scales")
_WINDOWS = ("crop_size", "size", "img_scale")
_LENGTHS = (
    *("stride", "padding", "crop_padding", "border"),
    *("max_size", "min_size", "random_size_range", "width", "height"),
)
_SIZED_PARTS = (
    *("train_dataloader", "val_dataloader", "test_dataloader"),
    *("tta_pipeline", "data_preprocessor", "custom_hooks"),
)


def scored_loader(cfg: Config) -> Any:
    return cfg.get("test_dataloader") or cfg.get("val_dataloader")


def sizing_step(pipeline: Any) -> dict[str, Any] | None:
    """Return the last step in a test pipeline or loader that resizes or crops to a stated size."""
    steps = [
        step
        for step in entries_in(pipeline)
        if re.fullmatch(r"(FixScale)?Resize|\w*CenterCrop", type_of(step))
        and (step.get("scale") or step.get("crop_size"))
    ]
    return steps[-1] if steps else None


def image_size_of(cfg: Config) -> float | None:
    """Return the long side that a config gives a 4:3 photo, or None if it states no size."""
    step = sizing_step(scored_loader(cfg))
    if step is None:
        return None
    sides = as_list(step.get("scale") or step["crop_size"])
    return _long_side(sides) if step.get("keep_ratio") else max(sides)


def set_image_size(cfg: Config, size: int) -> None:
    """Resize test images to a long side of `size`, and scale the recipe's other sizes with it.

    The old size is read from the config itself, so a second call changes nothing.
    """
    step, old = sizing_step(scored_loader(cfg)), image_size_of(cfg)
    if not (step and old):
        raise UserError(
            "--image-size would have no effect: this config's test pipeline resizes to no stated "
            "size. Add a Resize step with a scale to its pipelines."
        )
    scaling = _Scaling(size, size / old, keeps_ratio=bool(step.get("keep_ratio")))
    # Copies, since the loaders may share one pipeline.
    for part in filter(cfg.get, _SIZED_PARTS):
        cfg[part] = scaling.of(cfg[part])
    if preprocessor := cfg.model.get("data_preprocessor"):
        cfg.model["data_preprocessor"] = scaling.of(preprocessor)
    if (test_cfg := cfg.model.get("test_cfg")) and test_cfg.get("mode") == "slide":
        cfg.model["test_cfg"] = scaling.of_step(test_cfg)


def _long_side(limits: Any) -> float:
    return min(max(limits), min(limits) * _PHOTO_ASPECT)


@dataclass(frozen=True)
class _Scaling:
    size: int
    factor: float
    keeps_ratio: bool

    def of(self, node: Any) -> Any:
        if isinstance(node, list | tuple):
            return type(node)(map(self.of, node))
        if not isinstance(node, Mapping):
            return node
        entry = {key: self.of(value) for key, value in node.items()}
        return self.of_step(entry) if _SIZED_TYPES.search(type_of(entry)) else entry

    def of_step(self, step: Mapping[str, Any]) -> dict[str, Any]:
        new = dict(step)
        for key, value in step.items():
            if key in _SCALES and step.get("keep_ratio"):
                new[key] = self._limits(value)
            elif key in _WINDOWS:
                new[key] = self._window(value, math.ceil if "Pad" in type_of(step) else round)
            elif key in (*_SCALES, *_LENGTHS):
                new[key] = self._length(value)
        # mmseg's test-time scales are ratios to each photo's own size.
        if type_of(step) == "Resize" and isinstance(step.get("scale_factor"), int | float):
            new["scale"] = (round(self.size * new.pop("scale_factor")),) * 2
        return new

    def _limits(self, value: Any) -> Any:
        """Limits on both sides become one on the long side."""
        if isinstance(value, list | tuple) and value and isinstance(value[0], list | tuple):
            return type(value)(map(self._limits, value))
        if isinstance(value, list | tuple) and len(value) == 2:
            return (max(1, round(_long_side(value) * self.factor)),) * 2
        return self._length(value)

    def _window(self, value: Any, rounded: Any) -> Any:
        """A crop or a canvas that fitted the network's strides still does."""
        if isinstance(value, list | tuple):
            return type(value)(self._window(side, rounded) for side in value)
        if self.keeps_ratio and type(value) is int and value % _COARSEST_STRIDE == 0:
            cells = round(value * self.factor) / _COARSEST_STRIDE
            return max(1, rounded(cells)) * _COARSEST_STRIDE
        return self._length(value)

    def _length(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(self._length, value))
        # A float is a share of the image.
        return round(value * self.factor) or min(value, 1) if type(value) is int else value
