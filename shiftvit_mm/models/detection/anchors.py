"""The anchors of a pyramid, with all levels end to end."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from mmdet.models.task_modules import AnchorGenerator
from torch import Tensor

from ...ops.detection.boxes import anchors_at, grid_points

# Each takes 11 MB at 800x1344.
_CACHED_SHAPES = 8


class AnchorGrid(NamedTuple):
    """The P pixels of all levels, with B anchors on each.

    Attributes:
        boxes: (P * B, 4).
        points: (P, 2), each pixel's x and y in the image.
        neighbours: (P, 9), the pixels of its 3x3 window, or -1 off the map.
    """

    boxes: Tensor
    points: Tensor
    neighbours: Tensor

    def inside(self, pad_sizes: Tensor, limits: Tensor, border: float) -> Tensor:
        """(N, P * B): which anchors stand on each padded image, and keep within its `border`."""
        on_image = (self.points < pad_sizes[:, None]).all(2, keepdim=True)
        inside = on_image.expand(-1, -1, len(self.boxes) // len(self.points)).flatten(1)
        if border < 0:
            return inside
        starts, ends = self.boxes[:, :2], self.boxes[:, 2:]
        return inside & ((starts >= -border) & (ends < limits[:, None, :2] + border)).all(2)


def anchor_grid(generator: AnchorGenerator, maps: Sequence[Tensor]) -> AnchorGrid:
    """The anchors of a pyramid of (N, C, H, W) maps. Callers must not write to them."""
    return _grid(generator, tuple(x.shape[2:] for x in maps), maps[0].device)


@lru_cache(_CACHED_SHAPES)
@torch.inference_mode(False)  # A training step may be the next to use them.
def _grid(
    generator: AnchorGenerator, sizes: tuple[torch.Size, ...], device: torch.device
) -> AnchorGrid:
    levels, first = [], 0
    for size, strides, base in zip(sizes, generator.strides, generator.base_anchors, strict=True):
        points = grid_points(strides, size[0], size[1], device)
        pixels = torch.arange(first, first + len(points), device=device).view(size)
        windows = F.pad(pixels, (1, 1, 1, 1), value=-1).unfold(0, 3, 1).unfold(1, 3, 1)
        levels.append((anchors_at(points, base), points, windows.reshape(-1, 9)))
        first += len(points)
    return AnchorGrid(*map(torch.cat, zip(*levels, strict=True)))
