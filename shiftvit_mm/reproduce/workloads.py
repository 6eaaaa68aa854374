"""One pass of a whole model, at the sizes by which the papers count its cost."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..models.head_layers import roi_stages
from ..tasks import Task

_PROPOSALS = 1000
_MASKS = 100


@dataclass(frozen=True)
class Workload:
    """`batch` images at a time are timed on a GPU."""

    run: Callable[[Any, Tensor], object]
    size: tuple[int, int]
    quick_size: tuple[int, int]
    batch: int

    def input_size(self, quick: bool) -> tuple[int, int]:
        return self.quick_size if quick else self.size


def _forward(model: Any, images: Tensor) -> object:
    return model(images, mode="tensor")


def _detect(model: Any, images: Tensor) -> None:
    """A fixed number of regions goes through every stage, whatever the weights would propose."""
    maps = model.extract_feat(images)
    model.rpn_head(maps)
    for branch, count in (("bbox", _PROPOSALS), ("mask", _MASKS)):
        for extractor, head in roi_stages(model.roi_head, branch):
            head(_pool(extractor, maps, _regions(images, count)))


def _regions(images: Tensor, per_image: int) -> Tensor:
    """Boxes from the top left corner, from a fiftieth of the image to all of it."""
    count, _, height, width = images.shape
    shares = torch.logspace(-1.7, 0, per_image).repeat(count)[:, None]
    owners = torch.arange(count).repeat_interleave(per_image)[:, None]
    return torch.cat([owners, shares * torch.tensor([0, 0, width, height])], 1).to(images.device)


def _pool(extractor: Any, maps: tuple[Tensor, ...], regions: Tensor) -> Tensor:
    if regions.is_meta:  # Choosing each region's level needs values.
        size = extractor.roi_layers[0].output_size
        return maps[0].new_empty(len(regions), extractor.out_channels, *size)
    return extractor(maps[: extractor.num_inputs], regions)


WORKLOADS = {
    Task.CLASSIFICATION: Workload(_forward, (224, 224), (32, 32), batch=64),
    Task.DETECTION: Workload(_detect, (800, 1280), (160, 256), batch=1),
    Task.SEGMENTATION: Workload(_forward, (512, 2048), (128, 128), batch=1),
}
