"""A trained model that takes images and returns typed results."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any, overload

import numpy as np
import torch
from mmengine import Config
from mmengine.dataset import Compose, pseudo_collate
from PIL import Image, ImageOps

from ..data.images import read_image
from ..engine.model import build_model, library_scope
from ..engine.weights import load_weights
from ..errors import UserError
from ..models.sources import Checkpoint
from ..tasks import Task
from .base import Result
from .classes import Classes
from .task_table import support_for

ImageLike = str | PathLike[str] | Image.Image | np.ndarray

# A batch keeps its images for drawing, so large photos go in smaller batches.
_BATCH_BYTES = 64 * 2**20


class Predictor:
    """Call it on a path, a PIL image or an RGB uint8 array, or on a list of them."""

    def __init__(
        self,
        recipe: Config,
        checkpoint: Checkpoint,
        device: torch.device,
        configured_classes: Mapping[str, Any] | None = None,
    ) -> None:
        self.recipe = recipe
        self.task = Task.of(recipe)
        self._support = support_for(self.task)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="mmseg")  # About losses, which are not used.
            self.model: Any = build_model(recipe)
        load_weights(self.model, checkpoint)
        self._support.adapt_model(self.model.to(device).eval())
        count, meta = self._support.class_count(self.model), checkpoint.meta.get("dataset_meta")
        if (
            not meta
            and configured_classes
            and len(configured_classes.get("classes") or ()) == count
        ):
            meta = configured_classes
        self.classes = Classes.from_meta(meta or {}, count)
        steps = recipe.test_dataloader.dataset.pipeline
        self.steps = [step for step in steps if not _name(step).startswith("Load")]
        self._dtype = np.float32 if any(step.get("to_float32") for step in steps) else np.uint8
        with library_scope(recipe):
            self._pipeline = Compose(self.steps)

    @overload
    def __call__(self, images: ImageLike) -> Any: ...
    @overload
    def __call__(self, images: list[ImageLike] | tuple[ImageLike, ...]) -> list[Any]: ...
    def __call__(self, images: Any) -> Any:
        if isinstance(images, list | tuple):
            return list(self.stream(images))
        return next(self.stream([images]))

    def stream(self, images: Iterable[ImageLike]) -> Iterator[Result]:
        """Yield one result for each image, in order, holding only a batch at a time."""
        batch: list[tuple[np.ndarray, dict[str, Any]]] = []
        for image in images:
            rgb = _as_rgb(image)
            packed = self.prepare(rgb)
            # Padding would enter the backbone's norms, so a batch holds one size only.
            if batch and packed["inputs"].shape != batch[0][1]["inputs"].shape:
                yield from self._run(batch)
                batch = []
            batch.append((rgb, packed))
            held = sum(pixels.nbytes for pixels, _ in batch)
            if len(batch) == self._support.batch_size or held >= _BATCH_BYTES:
                yield from self._run(batch)
                batch = []
        if batch:
            yield from self._run(batch)

    def prepare(self, rgb: np.ndarray) -> dict[str, Any]:
        """Apply the test pipeline, which like all of OpenMMLab takes BGR."""
        shape = rgb.shape[:2]
        bgr = np.ascontiguousarray(rgb[..., ::-1], self._dtype)
        return self._pipeline(
            dict(img=bgr, img_shape=shape, ori_shape=shape, img_id=0, img_path=None)
        )

    def _run(self, batch: list[tuple[np.ndarray, dict[str, Any]]]) -> list[Result]:
        with torch.inference_mode():
            samples = self.model.test_step(pseudo_collate([packed for _, packed in batch]))
        return [
            self._support.result.from_sample(rgb, self.classes, sample)
            for (rgb, _), sample in zip(batch, samples, strict=True)
        ]


def _name(step: dict[str, Any]) -> str:
    return str(step["type"]).rpartition(".")[2]


def _as_rgb(image: ImageLike) -> np.ndarray:
    if isinstance(image, str | PathLike):
        return read_image(image)[..., ::-1]
    if isinstance(image, Image.Image):
        return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    if not isinstance(image, np.ndarray):
        raise UserError(f"Give a path, a PIL image or an array, not {type(image).__name__}.")
    if image.dtype != np.uint8 or image.shape[2:] not in ((), (3,)) or image.ndim < 2:
        raise UserError(
            "An image array must be uint8, height x width x 3 (RGB) or height x width (grey), "
            f"not {image.dtype} of shape {image.shape}."
        )
    if not image.size:
        raise UserError(f"The image array is empty: its shape is {image.shape}.")
    return image if image.ndim == 3 else np.dstack([image] * 3)
