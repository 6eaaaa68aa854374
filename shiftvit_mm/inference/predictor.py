"""A trained model that takes images and returns typed results."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from importlib import import_module
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine import Config
from mmengine.dataset import Compose, pseudo_collate
from PIL import Image

from ..checkpoint.format import Checkpoint
from ..checkpoint.loading import load_weights
from ..data.choices import Choices
from ..data.images import MAX_ASPECT_RATIO, convert_image, read_image
from ..errors import UserError
from ..models.build import build_model, config_errors, library_scope, use_compact_outputs
from ..models.mixed_precision import InferenceStep
from ..utils.config import type_of
from .base import InferenceSpec, Result
from .classes import Classes

ImageLike = str | PathLike[str] | Image.Image | np.ndarray

# A batch keeps its images for drawing, so large photos go in smaller batches.
BATCH_BYTES = 64 * 2**20


class Prepared(NamedTuple):
    rgb: np.ndarray
    packed: dict[str, Any]


class Predictor:
    """Call it on a path, a PIL image or an RGB array, or on a list of them.

    Images must be of the kind that it was trained on, which `choices` describes.
    """

    def __init__(
        self,
        spec: InferenceSpec,
        recipe: Config,
        checkpoint: Checkpoint,
        device: torch.device,
        dtype: torch.dtype | None,
        configured_classes: Mapping[str, Any],
        asked: Mapping[str, Any],
    ) -> None:
        self.spec, self.recipe = spec, recipe
        self.choices = replace(Choices.from_meta(checkpoint.meta), **asked)
        with config_errors("test pipeline"):
            self.choices.apply(recipe)
        self.task, self.batch_size = spec.task, spec.batch_size
        with library_scope(recipe):
            import_module(self.spec.model_module)
        self.model: Any = build_model(recipe)
        load_weights(self.model, checkpoint)
        use_compact_outputs(self.model.to(device).eval())
        self._step = InferenceStep(self.model, dtype)

        count, meta = self.spec.class_count(self.model), checkpoint.meta.get("dataset_meta")
        if not meta and len(configured_classes.get("classes") or ()) == count:
            meta = configured_classes
        self.classes = Classes.from_meta(meta or {}, count)

        steps = recipe.test_dataloader.dataset.pipeline
        self.steps = [step for step in steps if not _reads_files(step)]
        self._dtype = np.float32 if any(step.get("to_float32") for step in steps) else np.uint8
        with library_scope(recipe), config_errors("test pipeline"):
            self._pipeline = Compose(self.steps)

    def __call__(self, images: ImageLike | list[ImageLike] | tuple[ImageLike, ...]) -> Any:
        if isinstance(images, list | tuple):
            return list(self.stream(images))
        return next(self.stream([images]))

    def stream(self, images: Iterable[ImageLike]) -> Iterator[Result]:
        """Yield one result for each image, in order, holding only a batch at a time."""
        return self.run(self.prepare(self._as_rgb(image)) for image in images)

    @property
    def dataset_meta(self) -> dict[str, Any]:
        """What a checkpoint of this model must say about its data."""
        choices = self.choices.to_dict()
        return self.classes.to_meta() | ({"choices": choices} if choices else {})

    def _as_rgb(self, image: ImageLike) -> np.ndarray:
        if isinstance(image, str | PathLike):
            return read_image(image, self.choices)[..., ::-1]
        if not isinstance(image, Image.Image | np.ndarray):
            raise UserError(f"Give a path, a PIL image or an array, not {type(image).__name__}.")
        # A copy, since the caller may fill the same array with the next frame.
        return convert_image(image, self.choices)

    def prepare(self, rgb: np.ndarray, name: object = "The image") -> Prepared:
        """Apply the test pipeline, which like all of OpenMMLab takes BGR."""
        shape = rgb.shape[:2]
        if not 0 < max(shape) <= MAX_ASPECT_RATIO * min(shape):
            raise UserError(
                f"{name} is {shape[1]}x{shape[0]}. One side may be at most "
                f"{MAX_ASPECT_RATIO} times the other: cut it into tiles."
            )
        bgr = np.ascontiguousarray(rgb[..., ::-1], self._dtype)
        loaded = dict(img=bgr, img_shape=shape, ori_shape=shape, img_id=0, img_path=None)
        return Prepared(rgb, self._pipeline(loaded))

    def run(self, images: Iterable[Prepared]) -> Iterator[Result]:
        for batch in self._batches(images):
            with torch.inference_mode():
                samples = self._step(pseudo_collate([image.packed for image in batch]))
            for image, sample in zip(batch, samples, strict=True):
                yield self.spec.result.from_sample(image.rgb, self.classes, sample)

    def _batches(self, images: Iterable[Prepared]) -> Iterator[list[Prepared]]:
        """Padding would enter the backbone's norms, so a batch holds one size only."""
        batch: list[Prepared] = []
        for image in images:
            if batch and image.packed["inputs"].shape != batch[0].packed["inputs"].shape:
                yield batch
                batch = []
            batch.append(image)
            held = sum(member.rgb.nbytes for member in batch)
            if len(batch) == self.batch_size or held >= BATCH_BYTES:
                yield batch
                batch = []
        if batch:
            yield batch


def _reads_files(step: Mapping[str, Any]) -> bool:
    return type_of(step).startswith("Load")
