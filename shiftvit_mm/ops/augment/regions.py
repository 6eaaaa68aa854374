"""Changes that move pixels or cover them.

Each takes (N, 3, H, W) uint8 images and (N, P) float32 parameters, and returns new images.
"""

import torch
from torch import Tensor
from torch.nn import functional as F


def warp(images: Tensor, parameters: Tensor, mode: str) -> Tensor:
    """The parameters are a 2x3 matrix, and the colour around the image.

    The matrix takes an output pixel's column and row to its place in the source, which spans -1
    to 1. `mode` is that of `grid_sample`.
    """
    matrix, border = parameters[:, None, None, :6].unflatten(3, (2, 3)), _colour(parameters, 6)
    rows, columns = _rows_and_columns(images)
    grid = matrix[..., 2].addcmul(matrix[..., 1], rows[..., None])
    grid = grid.addcmul(matrix[..., 0], columns[..., None])
    warped = F.grid_sample(images - border, grid, mode, align_corners=False)
    return warped.add_(border).round_().clamp_(0, 255).byte()


def erase_normal(images: Tensor, parameters: Tensor) -> Tensor:
    """The parameters are top, left, bottom and right, and the noise's mean and deviation."""
    noise = torch.randn_like(images, dtype=torch.float32)
    noise = noise.mul_(_colour(parameters, 7)).add_(_colour(parameters, 4))
    return _cover(images, parameters, noise.clamp_(0, 255).byte())


def erase_uniform(images: Tensor, boxes: Tensor) -> Tensor:
    """The parameters are top, left, bottom and right."""
    return _cover(images, boxes, torch.randint_like(images, 256))


def _cover(images: Tensor, parameters: Tensor, fill: Tensor) -> Tensor:
    top, left, bottom, right = parameters[:, :4, None, None].split(1, dim=1)
    rows, columns = _rows_and_columns(images)
    is_covered = ((top <= rows) & (rows < bottom)) & ((left <= columns) & (columns < right))
    return torch.where(is_covered, fill, images)


def _colour(parameters: Tensor, first: int) -> Tensor:
    return parameters[:, first : first + 3, None, None]


def _rows_and_columns(images: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = (torch.arange(side, device=images.device) for side in images.shape[2:])
    return rows[:, None], columns
