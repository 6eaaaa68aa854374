"""Keep the pipelines that change, or that remember, true to the data and to the seed."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any

import numpy as np

from ...data.dataset import LoadImage
from ...data.tile_crops import CropObjects

# mmdet's CachedMosaic starts to mix with its fifth image.
_IMAGES_TO_MIX = 4


def _layers(dataset: Any) -> Iterator[Any]:
    """Yield the wrappers from the outermost, and then the datasets in them."""
    yield dataset
    for inner in [dataset.dataset] if hasattr(dataset, "dataset") else ():
        yield from _layers(inner)
    for inner in getattr(dataset, "datasets", ()):
        yield from _layers(inner)


def _steps(dataset: Any) -> list[Any]:
    pipeline = getattr(dataset, "pipeline", [])
    return getattr(pipeline, "transforms", pipeline)


class SwitchablePipeline:
    """Watches for the new pipeline that a hook sets on a dataset.

    Args:
        dataset: The training set, before any switch.
    """

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._has_own_pipeline = dataset, hasattr(dataset, "pipeline")
        self._readers = [layer for layer in _layers(dataset) if hasattr(layer, "pipeline")]
        self._pipelines = [reader.pipeline for reader in self._readers]
        steps = [step for reader in self._readers for step in _steps(reader)]
        self._tile_crop = [step for step in steps if isinstance(step, CropObjects)][:1]
        self._image_loader = next((step for step in steps if isinstance(step, LoadImage)), None)

    def follow_switch(self) -> bool:
        """Put a new pipeline to work, reading images as before. Returns whether there is one."""
        # mmdet's hook sets it on the outermost wrapper, which may be one that runs no pipeline.
        if not self._has_own_pipeline and hasattr(self._dataset, "pipeline"):
            pipeline = vars(self._dataset).pop("pipeline")
            for reader in self._readers:
                reader.pipeline = pipeline
        before, self._pipelines = self._pipelines, [reader.pipeline for reader in self._readers]
        if all(old is new for old, new in zip(before, self._pipelines, strict=True)):
            return False
        for steps in map(_steps, self._readers):
            steps[:] = [ours for step in steps for ours in self._as_ours(step)]
        return True

    def _as_ours(self, step: Any) -> list[Any]:
        if type(step).__name__ != "LoadImageFromFile" or self._image_loader is None:
            return [step]
        loader = copy(self._image_loader)
        loader.to_float32 = step.to_float32
        return [loader, *self._tile_crop]


def refill_mixing_caches(dataset: Any, load: Callable[[int], Any]) -> None:
    """Fill the caches of mosaic and mix-up anew, from the current seed.

    They hold the images that a worker read last, on which a micro-batch must not depend.
    """
    steps = [step for layer in _layers(dataset) for step in _steps(layer)]
    if caches := [step.results_cache for step in steps if hasattr(step, "results_cache")]:
        for cache in caches:
            cache.clear()
        for index in np.random.randint(len(dataset), size=_IMAGES_TO_MIX):
            load(int(index))
