"""Whether a dataset needs tiles and at which scale, and what that does to a test pipeline."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mmengine import Config

from ..errors import UserError
from ..models.tiling.tiler import Stitch, Tiler
from ..utils.config import as_list, type_of
from .corpus import Corpus, Sample
from .image_size import scored_loader, sizing_step

LOWEST_SCALE, HIGHEST_SCALE = 0.001, 16
# Tiles turn on where resizing at least halves the images and leaves small objects under 6 pixels.
_HALVED, _FEW_PIXELS = 0.5, 6
# Small objects are those at the lower quartile. Tiles show them at this size, or else at their own.
_SMALL, _CLEAR_PIXELS = 0.25, 32


@dataclass(frozen=True, kw_only=True)
class TileSpec:
    """How a task works in tiles.

    Args:
        object_sizes: Measures a sample's objects in pixels, given the corpus.
        measured_images: On how many images that is worth its time.
        with_crop: Adds a step to a training pipeline that cuts out a tile, given its side.
        stitch: Joins the answers for an image's tiles.
        choices_per_tile: Returns the fields of `Choices` that a tile's side changes.
    """

    object_sizes: Callable[[Any, Sample], Sequence[float]]
    measured_images: int
    with_crop: Callable[[list[Any], int], list[Any]]
    stitch: Stitch
    choices_per_tile: Callable[[Corpus, int], dict[str, Any]] = lambda corpus, side: {}


def require_tiles(spec: TileSpec | None) -> TileSpec:
    if spec is None:
        raise UserError("--tile is for detectors and segmentors: a class is of the whole image.")
    return spec


def decide_tiles(
    spec: TileSpec | None, corpus: Corpus, cfg: Config, asked: bool | None
) -> dict[str, Any]:
    """Return the fields of `Choices` for tiles. The scale is recorded without them too."""
    loader = scored_loader(cfg)
    if not asked and not (spec and (sizing_step(loader) or {}).get("scale")):
        return {}
    spec, step = require_tiles(spec), _resizing(loader)
    split = corpus.splits.get("train") or corpus.splits["val"]
    scales = _scales(step, split.sizes)
    whole = float(np.median(scales))
    may_need_tiles = asked is None and not corpus.standard and whole <= _HALVED
    if not (asked or may_need_tiles):
        return dict(training_scale=_recorded(whole))
    measured = range(0, len(split), math.ceil(len(split) / spec.measured_images))
    sizes = [np.asarray(spec.object_sizes(corpus, split[index])) for index in measured]
    resized = np.concatenate([own * scales[n] for n, own in zip(measured, sizes, strict=True)])
    if not asked and not (resized.size and np.quantile(resized, _SMALL) < _FEW_PIXELS):
        return dict(training_scale=_recorded(whole))
    clear = (
        _CLEAR_PIXELS / max(1, np.quantile(np.concatenate(sizes), _SMALL)) if resized.size else 1
    )
    scale = _recorded(max(whole, min(1, max(clear, whole / _HALVED))))
    per_tile = spec.choices_per_tile(corpus, crop_side(loader, scale))
    return dict(per_tile, tile=True, training_scale=scale)


def crop_side(pipeline: Any, scale: float) -> int:
    """Return the side, in the image's pixels, of a square that a test pipeline sees at `scale`."""
    return max(1, round(_input_side(_resizing(pipeline)) / scale))


def build_tiler(spec: TileSpec | None, pipeline: Sequence[Any], scale: float) -> Tiler:
    """Return a tiler for a test pipeline. Call it within the library's scope."""
    stitch, resize = require_tiles(spec).stitch, _resizing(pipeline)
    steps = [step for step in pipeline if step is not resize and not reads_files(step)]
    options: dict[str, str] = {
        key: resize[key] for key in ("interpolation", "backend") if key in resize
    }
    return Tiler(stitch, _input_side(resize), scale, steps, options, loaded_dtype(pipeline))


def reads_files(step: Mapping[str, Any]) -> bool:
    return type_of(step).startswith("Load")


def loaded_dtype(pipeline: Sequence[Any]) -> type:
    return np.float32 if any(step.get("to_float32") for step in pipeline) else np.uint8


def _resizing(pipeline: Any) -> dict[str, Any]:
    step = sizing_step(pipeline)
    if not (step and step.get("scale")):
        raise UserError(
            "Tiles take their size from a Resize step with a scale, which this config's test "
            "pipeline lacks. Add one, or pass --no-tile."
        )
    return step


def _scales(resize: Mapping[str, Any], sizes: np.ndarray) -> np.ndarray:
    """The factor by which a step resizes images of these widths and heights."""
    limits = as_list(resize["scale"])
    if resize.get("keep_ratio"):
        return np.minimum(max(limits) / sizes.max(axis=1), min(limits) / sizes.min(axis=1))
    return np.sqrt(max(limits) * min(limits) / sizes.prod(axis=1, dtype=float))


def _input_side(resize: Mapping[str, Any]) -> int:
    return max(1, round(_scales(resize, np.ones((1, 2)))[0]))


def _recorded(scale: float) -> float:
    return float(f"{min(max(scale, LOWEST_SCALE), HIGHEST_SCALE):.4g}")
