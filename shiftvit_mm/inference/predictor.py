"""A trained model that takes images and returns typed results."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from importlib import import_module
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.structures import BaseDataElement
from PIL import Image

from ..checkpoint.format import Checkpoint
from ..checkpoint.loading import load_weights
from ..data.choices import Choices
from ..data.images import MAX_ASPECT_RATIO, convert_image, read_image
from ..data.tiles import build_tiler, loaded_dtype, reads_files
from ..errors import UserError
from ..models.build import build_model, config_errors, library_scope, use_compact_outputs
from ..models.mixed_precision import InferenceStep
from .base import BATCH_BYTES, InferenceSpec, Prepared, Result
from .classes import Classes
from .feed import results_for
from .inputs import InputFile, find_inputs, is_video

ImageLike = str | PathLike[str] | Image.Image | np.ndarray
_ONE_INPUT = (str, PathLike, Image.Image, np.ndarray)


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
        self.steps = [step for step in steps if not reads_files(step)]
        self._dtype = loaded_dtype(steps)
        with library_scope(recipe), config_errors("test pipeline"):
            self._pipeline = Compose(self.steps)
            scale = self.choices.training_scale
            self.tiler = build_tiler(spec.tiles, steps, scale) if self.choices.tile else None

    def __call__(self, images: ImageLike | list[ImageLike] | tuple[ImageLike, ...]) -> Any:
        if not isinstance(images, list | tuple):
            return self([images])[0]
        for path in filter(_holds_many, images):
            raise UserError(
                f"{path} is a video or a folder, and a call gives one result for each input. "
                f"Loop over model.stream({str(path)!r}) for a result for each frame or image."
            )
        return list(self.stream(images))

    def stream(self, images: ImageLike | Iterable[ImageLike]) -> Iterator[Result]:
        """Yield a result for each image and frame, in order, holding only a batch at a time.

        Args:
            images: An image, a video, a folder of them, or any iterable of these. Files of a
                folder that cannot be read are named in a `UserError`, after the others' results.
        """
        is_stack = isinstance(images, np.ndarray) and images.ndim > 3
        inputs: Any = [images] if isinstance(images, _ONE_INPUT) and not is_stack else images
        for are_many, run in groupby(inputs, _holds_many):
            if are_many:
                for path in run:
                    yield from self._stream_files(path)
            else:
                yield from self.run(self.prepare(self._as_rgb(image)) for image in run)

    def _stream_files(self, path: str | PathLike[str]) -> Iterator[Result]:
        failures: dict[InputFile, str] = {}
        for _, origin, result in results_for(self, find_inputs([path], skip=()), failures):
            yield replace(result, origin=origin)
        if failures:
            raise UserError("\n".join(failures.values()))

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
        if self.tiler:
            self.tiler.grid(shape[1], shape[0], name)  # It refuses too many tiles.
            return Prepared(rgb, {})
        bgr: np.ndarray = np.ascontiguousarray(rgb[..., ::-1], self._dtype)
        loaded = dict(img=bgr, img_shape=shape, ori_shape=shape, img_id=0, img_path=None)
        return Prepared(rgb, self._pipeline(loaded))

    def run(self, images: Iterable[Prepared]) -> Iterator[Result]:
        if self.tiler:
            for image in images:
                with torch.inference_mode():
                    whole = BaseDataElement(**self.tiler(self._step, image.rgb[..., ::-1]))
                yield self.spec.result.from_sample(image.rgb, self.classes, whole)
            return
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


def _holds_many(source: object) -> bool:
    if not isinstance(source, str | PathLike) or source == "":
        return False
    path = Path(source).expanduser()
    return is_video(path) or path.is_dir()
