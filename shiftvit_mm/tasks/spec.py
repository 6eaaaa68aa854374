"""All that differs by task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..data.spec import DataSpec
from ..engine.spec import TrainingSpec
from ..export.graph import Graph
from ..inference.base import InferenceSpec

Size = tuple[int, int]


def logits(model: Any, images: Tensor) -> Sequence[Tensor]:
    return [model(images, mode="tensor")]


@dataclass(frozen=True)
class Demo:
    """A short run on generated shapes.

    Args:
        config: The name of its bundled config.
        steps: Its optimizer steps.
        images: The number of its training images.
        write_split: Draws a split, given the dataset's folder, its name, its size and a generator.
    """

    config: str
    steps: int
    images: int
    write_split: Callable[[Path, str, int, np.random.Generator], None]

    def write_shapes(self, folder: Path, *, train: int, val: int, seed: int = 0) -> None:
        """Write a dataset of `train` and `val` images into `folder`."""
        generator = np.random.default_rng(seed)
        for split, count in (("train", train), ("val", val)):
            self.write_split(folder, split, count, generator)


@dataclass(frozen=True, kw_only=True)
class Workload:
    """Equal work for models with random weights, to time them and count their operations.

    Args:
        stock_config: The library's own Swin-T config, relative to its config folder.
        label_image: Makes the data sample of a training image of some size.
        size: The input size at which the papers count a model's cost.
        quick_size: Its stand-in for a quick run.
        batch: The images that are timed at once on a GPU.
        forward: One pass of the whole network.
        fix_work: Edits a model so that its work does not depend on its weights.
    """

    stock_config: str
    label_image: Callable[[Size], Any]
    size: Size
    quick_size: Size
    batch: int = 1
    forward: Callable[[Any, Tensor], object] = logits
    fix_work: Callable[[Any], None] = lambda model: None

    def input_size(self, quick: bool) -> Size:
        return self.quick_size if quick else self.size


@dataclass(frozen=True, kw_only=True, eq=False)
class TaskSpec:
    """A task, with its part for each layer.

    Args:
        short_name: Its name after `--task`.
        library: The OpenMMLab library that implements it, which is a config's `default_scope`.
        data: Its datasets, and how a config is fitted to one.
        training: Its metrics, loader and step.
        inference: Its results, and what a checkpoint's config may name.
        export_graph: Wraps a model as a function of tensors, for ONNX.
        entropy_features: The outputs by whose entropy attention layers are selected.
        demo: What `demo` runs.
        workload: What `benchmark` and `reproduce` time.
        quick_config: The bundled config under whose recipe `reproduce --quick` trains.
        quick_model_keys: The settings that such a run takes from that config's model.
    """

    short_name: str
    library: str
    data: DataSpec
    training: TrainingSpec
    inference: InferenceSpec
    export_graph: Callable[[Any], Graph]
    entropy_features: Callable[[Any, Tensor], Sequence[Tensor]] = logits
    demo: Demo
    workload: Workload
    quick_config: str
    quick_model_keys: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.data.task
