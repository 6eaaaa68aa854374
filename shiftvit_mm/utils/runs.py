"""The masks of an image's objects as runs of pixels, at a cost that follows their outlines."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from .rle import Rle, run_lengths


class Runs(NamedTuple):
    """A run is a rectangle of pixels, so that it stays one run when the image is resized.

    Attributes:
        edges: (M, 4) int32: left, top, right and bottom, of which the last two lie outside the
            run. No run is empty, and those of an object do not overlap.
        offsets: (G + 1,) int64. Object g has the runs from `offsets[g]` to `offsets[g + 1]`.
    """

    edges: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_parts(cls, parts: Sequence[np.ndarray]) -> Self:
        """Join the edges of single objects."""
        edges = np.concatenate([np.empty((0, 4), np.int32), *parts], dtype=np.int32)
        return cls(edges, np.cumsum([0, *map(len, parts)], dtype=np.int64))

    @classmethod
    def from_bitmaps(cls, bitmaps: np.ndarray) -> Self:
        """Find the runs along the rows of (G, H, W) bitmaps."""
        rows = np.zeros((bitmaps.shape[1], bitmaps.shape[2] + 2), bool)
        pixels, parts = rows.ravel(), []
        for bitmap in bitmaps:
            rows[:, 1:-1] = bitmap
            y, x = np.divmod(np.flatnonzero(pixels[1:] != pixels[:-1]), rows.shape[1])
            parts.append(np.stack([x[::2], y[::2], x[1::2], y[::2] + 1], axis=1))
        return cls.from_parts(parts)._merged(axis=1)

    @classmethod
    def from_rles(cls, rles: Sequence[Rle], height: int) -> Self:
        """Read COCO's compressed encodings of masks of this height."""
        places = [run_lengths(mask["counts"]).cumsum() for mask in rles]
        spans = [each[: len(each) // 2 * 2].reshape(-1, 2) for each in places]
        columns, rows = np.divmod(np.concatenate([np.empty((0, 2), int), *spans]), height)
        (first, last), (top, bottom) = columns.T, rows.T
        # One of COCO's runs may end a column, fill some more, and start another.
        wraps, zeros = last > first, np.zeros_like(top)
        pieces = [
            (first, top, first + 1, np.where(wraps, height, bottom)),
            (first + 1, zeros, last, zeros + height),
            (last, zeros, last + wraps, bottom),
        ]
        edges = np.array(pieces, np.int32).transpose(2, 0, 1).reshape(-1, 4)
        offsets = 3 * np.cumsum([0, *map(len, spans)], dtype=np.int64)
        return cls(edges, offsets)._without_empty()._merged(axis=0)

    def parts(self) -> list[np.ndarray]:
        """Each object's edges."""
        return np.split(self.edges, self.offsets)[1:-1]

    def remap(self, columns: np.ndarray, rows: np.ndarray) -> Self:
        """The masks `masks[:, rows][:, :, columns]`, for indices that only rise or only fall."""
        edges = np.empty_like(self.edges)
        for axis, sources in enumerate((columns, rows)):
            spans = self.edges[:, axis::2]
            if sources[0] > sources[-1]:
                sources, spans = -sources, 1 - spans[:, ::-1]
            edges[:, axis::2] = sources.searchsorted(spans)
        return self._replace(edges=edges)._without_empty()

    def _without_empty(self) -> Self:
        left, top, right, bottom = self.edges.T
        return self._keep((left < right) & (top < bottom))

    def _merged(self, axis: int) -> Self:
        """Join each run to the one before, if it only makes that longer along x (0) or y (1)."""
        start, low, end, high = (self.edges[:, i ^ axis] for i in range(4))
        is_new = np.ones(len(start) + 1, bool)
        is_new[1:-1] = (start[1:] != end[:-1]) | (low[1:] != low[:-1]) | (high[1:] != high[:-1])
        is_new[self.offsets] = True
        merged = self._keep(is_new[:-1])
        merged.edges[:, 2 + axis] = end[is_new[1:]]
        return merged

    def _keep(self, is_kept: np.ndarray) -> Self:
        kept = np.flatnonzero(is_kept)
        return self._replace(
            edges=self.edges.take(kept, 0), offsets=kept.searchsorted(self.offsets)
        )
