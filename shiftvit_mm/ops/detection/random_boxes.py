"""Awkward boxes on which the kernels are checked."""

import torch
from torch import Tensor


def random_boxes(shape: tuple[int, ...], side: float, seed: int) -> Tensor:
    """Return (*shape, 4) boxes, from tiny to as large as a square image, some of them off its edge.

    Half lie on a coarse grid, which gives ties, copies and boxes with no area.

    Args:
        shape: How many to draw.
        side: The side of the image.
        seed: Picks the boxes. The global generators are left alone.
    """
    draws = torch.rand(*shape, 5, generator=torch.Generator().manual_seed(seed))
    corner = draws[..., :2] * 1.1 - 0.2
    boxes = torch.cat([corner, corner + draws[..., 2:4] ** 2], -1)
    return boxes.where(draws[..., 4:] < 0.5, (boxes * 8).round() / 8) * side
