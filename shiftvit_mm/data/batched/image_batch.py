"""A batch of images on its way from a worker to the device."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...ops.augment.resample import Extent, Filter, resample
from .pending import PackedImage

# Few distinct sizes let the allocator reuse its blocks, and aligned ones multiply faster.
_EXTENT_MULTIPLE = 16


@dataclass(frozen=True)
class _Layout:
    """`shapes` are those of the tables in `numbers`: the two axes, then one for each edit."""

    extents: tuple[Extent, Extent]
    kernel: Filter
    edits: list[Callable[[Tensor, Tensor], Tensor]]
    shapes: list[tuple[int, ...]]


class ImageBatch(NamedTuple):
    """Two tensors hold it all, since each is shared, pinned and copied on its own."""

    pixels: Tensor
    numbers: Tensor
    layout: _Layout

    @classmethod
    def of(cls, images: Sequence[PackedImage], size: Sequence[int]) -> "ImageBatch":
        """Collate images of one kernel. Those smaller than `size` are padded below and right."""
        axes = [np.full((len(images), 2 + side), np.nan, np.float32) for side in size]
        groups = defaultdict(list)
        for number, image in enumerate(images):
            for table, axis in zip(axes, image.axes, strict=True):
                table[number, : len(axis)] = axis
            for turn, edit in enumerate(image.edits):
                if edit:
                    groups[turn, edit.apply].append(np.append(number, edit.parameters))
        order = sorted(groups, key=lambda group: group[0])
        tables = [*axes, *(np.stack(groups[group]) for group in order)]
        extents = _extent(axes[0]), _extent(axes[1])
        spare_row = np.zeros(3 * extents[1].length, np.uint8)
        pixels = np.concatenate([*(image.pixels.ravel() for image in images), spare_row])
        numbers = np.concatenate([table.ravel() for table in tables], dtype=np.float32)
        edits, shapes = [apply for _, apply in order], [table.shape for table in tables]
        layout = _Layout(extents, images[0].kernel, edits, shapes)
        return cls(torch.from_numpy(pixels), torch.from_numpy(numbers), layout)

    def _tables(self) -> list[Tensor]:
        shapes = self.layout.shapes
        parts = self.numbers.split([math.prod(shape) for shape in shapes])
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]

    def render(self, dtype: torch.dtype | None = None) -> Tensor:
        """Return the (N, 3, H, W) uint8 images, as the library's transforms would have made them.

        Each kind of edit runs once for each turn, on the images that drew it.

        Args:
            dtype: That in which they are resized. By default float16 on a GPU, else float32.
        """
        layout, (rows, columns, *tables) = self.layout, self._tables()
        dtype = dtype or (torch.float16 if self.pixels.is_cuda else torch.float32)
        sizes = 3 * rows[:, 0].long() * columns[:, 0].long()
        starts = sizes.cumsum(0) - sizes
        images = resample(
            self.pixels, starts, (rows, columns), layout.extents, layout.kernel, dtype
        )
        for apply, table in zip(layout.edits, tables, strict=True):
            chosen = table[:, 0].long()
            images.index_copy_(0, chosen, apply(images.index_select(0, chosen), table[:, 1:]))
        return images

    def padding(self) -> Tensor:
        """(N, 1, H, W): whether a pixel lies outside its image."""
        rows, columns = (axis[:, None, 2:].isnan() for axis in self._tables()[:2])
        return rows[..., None] | columns[..., None, :]


def _extent(axis: np.ndarray) -> Extent:
    length, stretch = axis[:, :2].max(axis=0).tolist()
    return Extent(math.ceil(length / _EXTENT_MULTIPLE) * _EXTENT_MULTIPLE, stretch)
