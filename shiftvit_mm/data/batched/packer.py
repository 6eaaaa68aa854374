"""Split a pipeline into the steps that workers run and those that they only draw."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from enum import IntEnum
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeGuard

import mmcv
import numpy as np
import torch
from mmengine.dataset import (
    BaseDataset,
    ClassBalancedDataset,
    Compose,
    ConcatDataset,
    RepeatDataset,
)

from .image_batch import ImageBatch
from .pending import PackedImage, PendingImage

Results = dict[str, Any]


class NeedsWorkersError(Exception):
    """A sample or a batch is of a kind that only the library's own steps can handle."""


class Stage(IntEnum):
    """The order in which the device works. A step that comes too early stays in the workers."""

    RESIZE = 0
    CROP_AND_FLIP = 1
    EDIT = 2


class Rule(NamedTuple):
    """How one type of step moves to the device.

    Args:
        stage: When the device does its work.
        draw: Takes the step, the results and the image. It draws the random numbers that the step
            would, records their effect on the image, and updates the other results. Their `img`
            has the right shape and no content.
        supports: Whether it can do so with this step's arguments.
    """

    stage: Stage
    draw: Callable[[Any, Results, PendingImage], None]
    supports: Callable[[Any], bool] = lambda step: True


class PackedSample(NamedTuple):
    image: PackedImage
    label: Any
    data_sample: Any


class Packer:
    """The workers' part of the batched transforms. A subclass serves one library."""

    # By exact type: a subclass may do anything.
    rules: ClassVar[Mapping[type, Rule]]
    label_key: ClassVar[str]

    def is_pack_step(self, step: Any) -> bool:
        """Whether this last step of a pipeline is the library's, with arguments that we support."""
        raise NotImplementedError

    def has_plain_labels(self, results: Results) -> bool:
        """Whether the sample has the usual kind of label, and no other."""
        raise NotImplementedError

    def collate_labels(self, samples: Sequence[PackedSample]) -> tuple[np.ndarray, Sequence[int]]:
        """Return the batch's labels, and the height and width of its images."""
        raise NotImplementedError

    def moved_steps(self, dataset: Any) -> list[Any]:
        pipelines = self._pipelines(dataset)
        return [step for each in pipelines for step in self._split(each.transforms)[1]]

    def load(self, dataset: Any, load_samples: Callable[[], list[Any]]) -> dict[str, Any] | None:
        """Return a packed batch, or None if the library's steps must make this one.

        The pipeline is read anew each time and left as it was, so hooks may edit or replace it.
        """
        if not (pipelines := self._pipelines(dataset)):
            return None
        try:
            with ExitStack() as stack:
                for pipeline in pipelines:
                    stack.enter_context(self._only_drawing(pipeline))
                samples = load_samples()
            return self._collate(samples)
        except NeedsWorkersError:
            return None

    def _pipelines(self, dataset: Any) -> list[Compose]:
        """Empty unless each sample is known to come straight from a step that we can replace."""
        kind = type(dataset)
        if kind.__getitem__ in (RepeatDataset.__getitem__, ClassBalancedDataset.__getitem__):
            return self._pipelines(dataset.dataset)
        if kind.__getitem__ is ConcatDataset.__getitem__:
            parts = [self._pipelines(part) for part in dataset.datasets]
            unique = dict.fromkeys(pipeline for part in parts for pipeline in part)
            return list(unique) if all(parts) else []
        is_plain = (
            kind.__getitem__ is BaseDataset.__getitem__
            and kind.prepare_data is BaseDataset.prepare_data
            and type(dataset.pipeline) in (Compose, mmcv.Compose)
        )
        steps = dataset.pipeline.transforms if is_plain else []
        reads_bytes = not any(getattr(step, "to_float32", False) for step in steps)
        return [dataset.pipeline] if steps and reads_bytes and self.is_pack_step(steps[-1]) else []

    def _split(self, steps: list[Any]) -> tuple[list[Any], list[Any]]:
        """The steps before the last, as those that stay and the longest tail that can move."""
        first, stage = len(steps) - 1, Stage.EDIT
        while first and stage != Stage.RESIZE:
            rule = self.rules.get(type(step := steps[first - 1]))
            if not rule or rule.stage > stage or not rule.supports(step):
                break
            first, stage = first - 1, rule.stage
        return steps[:first], steps[first:-1]

    @contextmanager
    def _only_drawing(self, pipeline: Compose) -> Iterator[None]:
        steps = pipeline.transforms
        staying, moved = self._split(steps)
        pipeline.transforms = [*staying, partial(self._pack, moved, steps[-1])]
        try:
            yield
        finally:
            pipeline.transforms = steps

    def _pack(self, moved: list[Any], pack_step: Any, results: Results) -> PackedSample:
        pixels = results.get("img")
        if not (is_bytes(pixels) and pixels.shape[2:] == (3,) and self.has_plain_labels(results)):
            raise NeedsWorkersError
        image = PendingImage(pixels)
        for step in moved:
            results["img"] = image.stand_in
            self.rules[type(step)].draw(step, results, image)
        del results["img"]
        label = copy(results.pop(self.label_key))  # It may be a view of a large map.
        return PackedSample(image.pack(), label, pack_step(results)["data_samples"])

    def _collate(self, samples: list[Any]) -> dict[str, Any]:
        if any(s is None or s.image.kernel != samples[0].image.kernel for s in samples):
            raise NeedsWorkersError
        labels, size = self.collate_labels(samples)
        return dict(
            inputs=ImageBatch.of([sample.image for sample in samples], size),
            labels=torch.from_numpy(labels),
            data_samples=[sample.data_sample for sample in samples],
        )


def is_bytes(array: Any) -> TypeGuard[np.ndarray]:
    return isinstance(array, np.ndarray) and array.dtype == np.uint8
