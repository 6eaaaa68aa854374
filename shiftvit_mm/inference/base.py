"""What each task's module provides."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from hotcoco import mask as rle
from PIL import Image

from ..data.tiles import TileSpec
from .classes import Classes

DRAWING_THRESHOLD = 0.3
TOP_K = 5
# A batch keeps its images for drawing, so large photos go in smaller batches.
BATCH_BYTES = 64 * 2**20


class Prepared(NamedTuple):
    """An image, and what the test pipeline made of it: nothing, if it will be cut into tiles."""

    rgb: np.ndarray
    packed: dict[str, Any]


@dataclass(frozen=True)
class Origin:
    """Where an image came from. `stem` is a relative path that no other image of the run has."""

    file_name: str
    stem: str
    frame: int | None = None


@dataclass(frozen=True, eq=False)
class Result(ABC):
    """A model's answer for `image`, which is RGB, height x width x 3.

    `classes.names` lists the model's classes by label. For an image of a video or a folder,
    `origin` has its `file_name` and `frame`.
    """

    image: np.ndarray = field(repr=False)
    classes: Classes = field(repr=False)
    origin: Origin | None = field(default=None, repr=False, kw_only=True)

    @classmethod
    @abstractmethod
    def from_sample(cls, image: np.ndarray, classes: Classes, sample: Any) -> Self:
        """Convert the task library's data sample.

        Args:
            image: The image as the caller gave it.
            classes: The model's.
            sample: What the model's `test_step` returned for the image.
        """

    @abstractmethod
    def draw(self, threshold: float = DRAWING_THRESHOLD) -> Image.Image:
        """Return the image with the answer on it, less any objects scored below `threshold`."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the answer as plain data."""

    def to_json(self) -> str:
        """Return `to_dict()` as JSON."""
        return json.dumps(self.to_dict())


def as_rle(mask: np.ndarray | dict[str, Any]) -> dict[str, Any]:
    """Return a bitmap, or COCO's run-length encoding of one, as that encoding in plain data."""
    encoded = mask if isinstance(mask, dict) else rle.encode(np.asfortranarray(mask, np.uint8))
    return {"size": list(encoded["size"]), "counts": encoded["counts"].decode()}


Write = Callable[[Origin, Any], None]


@dataclass(frozen=True)
class InferenceSpec:
    """What a task tells the inference layer.

    Args:
        task: The task's name.
        result: Its result class.
        class_count: Reads the number of classes off a built model.
        model_module: The module that registers our own types for the task.
        output: The name of the file or folder that `predict` writes.
        open_writer: Opens that output, given its path and `top_k`.
        batch_size: The most images of one size that run together.
        tiles: How it works in tiles, if it can.
    """

    task: str
    result: type[Result]
    class_count: Callable[[Any], int]
    model_module: str
    output: str
    open_writer: Callable[[Path, int], AbstractContextManager[Write]]
    batch_size: int = 1
    tiles: TileSpec | None = None
