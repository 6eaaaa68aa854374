"""An image whose transforms have been drawn and not yet applied."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import mmcv
import numpy as np
from torch import Tensor

from ...ops.augment.colour import look_up
from ...ops.augment.resample import FILTERS, Filter

# A worker resizes an image that shrinks by more. On the device each image of a batch takes the
# room of the largest, so this bounds both the memory and the bytes that are sent.
MOST_SHRINKING = 2.5
LEVELS = np.arange(256, dtype=np.uint8)
_BLACK = np.zeros(3, np.uint8)


class Edit(NamedTuple):
    """One of the functions in `ops.augment`, and this image's row of its parameters."""

    apply: Callable[[Tensor, Tensor], Tensor]
    parameters: Sequence[float] | np.ndarray = ()


def table_edit(table: np.ndarray) -> Edit | None:
    """Take what a step made of `LEVELS`, if it treats each level alike wherever it occurs."""
    return None if table is LEVELS else Edit(look_up, table)


class PackedImage(NamedTuple):
    """The pixels that the result depends on, its two axes as `resample` takes them, and the edits.

    Images of one pipeline have equally many edits, with None for those that were not drawn.
    """

    pixels: np.ndarray
    axes: list[np.ndarray]
    kernel: Filter
    edits: list[Edit | None]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.axes[0]) - 2, len(self.axes[1]) - 2


class PendingImage:
    """Records at most one resizing, then crops, flips and padding, then edits.

    Args:
        pixels: The image, as height x width x 3 bytes.
    """

    def __init__(self, pixels: np.ndarray) -> None:
        self.edits: list[Edit | None] = []
        self.pixels, self._kernel = pixels, Filter()
        self._set_size(*pixels.shape[:2])

    def _set_size(self, *size: int) -> None:
        self._size = size
        # For each row and column of the result, that of the resized image. NaN is padding.
        self._indices = [np.arange(side, dtype=float) for side in size]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self._indices[0]), len(self._indices[1])

    @property
    def stand_in(self) -> np.ndarray:
        """An image of the present shape, from which the library's steps can draw at no cost."""
        return np.ndarray((*self.shape, 3), np.uint8, _BLACK, strides=(0, 0, 1))

    def resize(self, height: int, width: int, backend: str, interpolation: str) -> None:
        if max(len(self.pixels) / height, self.pixels.shape[1] / width) > MOST_SHRINKING:
            options = dict(backend=backend, interpolation=interpolation)
            self.pixels = mmcv.imresize(self.pixels, (width, height), **options)
        self._kernel = FILTERS[backend, interpolation]
        self._set_size(height, width)

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        rows, columns = self._indices
        self._indices = [rows[top : top + height], columns[left : left + width]]

    def flip(self, axis: int) -> None:
        self._indices[axis] = self._indices[axis][::-1]

    def pad(self, margin: int) -> None:
        """Add black on every side."""
        blank = np.full(margin, np.nan)
        self._indices = [np.concatenate([blank, indices, blank]) for indices in self._indices]

    def pack(self) -> PackedImage:
        axes, window = [], []
        for indices, resized, length in zip(
            self._indices, self._size, self.pixels.shape[:2], strict=True
        ):
            step = length / resized
            stretch = max(step, 1) if self._kernel.antialias else 1
            places, reach = (indices + 0.5) * step - 0.5, self._kernel.radius * stretch
            start = max(math.floor(np.fmin.reduce(places, initial=length - 1) - reach), 0)
            stop = min(math.ceil(np.fmax.reduce(places, initial=start) + reach), length)
            axes.append(np.concatenate([(stop - start, stretch), places - start], dtype=np.float32))
            window.append(slice(start, stop))
        # A view would keep the whole photo in memory until the batch is complete.
        return PackedImage(self.pixels[tuple(window)].copy(), axes, self._kernel, self.edits)
