"""Resize, crop, flip and pad images of any sizes at once, as two matrix products."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Filter:
    """How a library interpolates.

    Args:
        cubic: The parameter `a` of Keys' cubic kernel, or None for the linear kernel.
        antialias: Pillow widens the kernel to shrink an image, and drops the taps that fall
            outside it. OpenCV does not widen it, and repeats the edge.
    """

    cubic: float | None = None
    antialias: bool = False

    @property
    def radius(self) -> int:
        return 1 if self.cubic is None else 2

    def weights(self, distance: Tensor) -> Tensor:
        if (a := self.cubic) is None:
            return (1 - distance).clamp_(min=0)
        near = ((a + 2) * distance - (a + 3)) * distance.square() + 1
        far = a * (distance - 1) * (distance - 2).clamp_(max=0).square()
        return torch.where(distance < 1, near, far)


# By mmcv's names for the backend and the interpolation.
FILTERS = {
    ("cv2", "bilinear"): Filter(),
    ("cv2", "bicubic"): Filter(cubic=-0.75),
    ("pillow", "bilinear"): Filter(antialias=True),
    ("pillow", "bicubic"): Filter(cubic=-0.5, antialias=True),
}


@dataclass(frozen=True)
class Extent:
    """What the host knows of one axis, over all the images of a batch.

    Args:
        length: No source has more pixels.
        stretch: No kernel is widened by more.
    """

    length: int
    stretch: float


def resample(
    pixels: Tensor,
    starts: Tensor,
    axes: tuple[Tensor, Tensor],
    extents: tuple[Extent, Extent],
    kernel: Filter,
    dtype: torch.dtype,
) -> Tensor:
    """Return the (N, 3, H, W) uint8 images.

    Args:
        pixels: The bytes of the sources, each height x width x 3, one after another. At least
            one row of the widest extent follows the last.
        starts: (N,) where each begins.
        axes: For the rows and for the columns, (N, 2 + H or W): the source's length, how much the
            kernel is widened, and each output pixel's place in the source. NaN gives black.
        extents: For the rows and for the columns.
        kernel: The interpolation.
        dtype: That of the products.
    """
    down, across = (_matrix(*pair, kernel, dtype) for pair in zip(axes, extents, strict=True))
    planes = _sources(pixels, starts, axes, extents, dtype) @ across.mT
    if kernel.antialias:  # Pillow keeps bytes between the two passes.
        planes.round_().clamp_(0, 255)
    images = (down @ planes.view(len(starts), extents[0].length, -1)).round_().clamp_(0, 255)
    images = images.unflatten(2, (3, -1)).transpose(1, 2)
    return images.to(torch.uint8, memory_format=torch.contiguous_format)


def _sources(
    pixels: Tensor,
    starts: Tensor,
    axes: tuple[Tensor, Tensor],
    extents: tuple[Extent, Extent],
    dtype: torch.dtype,
) -> Tensor:
    """(N, rows x 3, columns). Past a source's own edges lie other bytes, whose weights are zero."""
    heights, widths = (axis[:, :1].long() for axis in axes)
    rows = torch.arange(extents[0].length, device=pixels.device).minimum(heights - 1)
    sources = pixels.unfold(0, 3 * extents[1].length, 1)[starts[:, None] + 3 * widths * rows]
    planes = sources.unflatten(2, (-1, 3)).mT
    return planes.to(dtype, memory_format=torch.contiguous_format).flatten(1, 2)


def _matrix(axis: Tensor, extent: Extent, kernel: Filter, dtype: torch.dtype) -> Tensor:
    """(N, outputs, sources): each source pixel's share in each output pixel."""
    length, stretch, places = axis[:, :1, None], axis[:, 1:2, None], axis[:, 2:, None]
    is_blank, places = places.isnan(), places.nan_to_num()
    steps = torch.arange(1, math.ceil(2 * kernel.radius * extent.stretch) + 1, device=axis.device)
    taps = (places - kernel.radius * stretch).floor_() + steps
    weights = kernel.weights((taps - places).abs_().div_(stretch))
    inside = taps.clamp(min=0).minimum(length - 1)
    if kernel.antialias:
        weights = weights.masked_fill_(inside != taps, 0)
        weights /= weights.sum(2, keepdim=True)
    matrix = axis.new_zeros(*places.shape[:2], extent.length, dtype=dtype)
    return matrix.scatter_add_(2, inside.long(), weights.masked_fill_(is_blank, 0).to(dtype))
