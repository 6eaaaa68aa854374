"""The masks of an image's objects as runs of pixels, at a cost that follows their outlines."""

from typing import NamedTuple

import numpy as np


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
    def from_parts(cls, parts: list[np.ndarray]) -> "Runs":
        """Join the edges of single objects."""
        edges = np.concatenate([np.empty((0, 4), np.int32), *parts], dtype=np.int32)
        return cls(edges, np.cumsum([0, *map(len, parts)], dtype=np.int64))

    @classmethod
    def from_bitmaps(cls, bitmaps: np.ndarray) -> "Runs":
        """Find the runs along the rows of (G, H, W) bitmaps."""
        rows = np.zeros((bitmaps.shape[1], bitmaps.shape[2] + 2), bool)
        pixels, parts = rows.ravel(), []
        for bitmap in bitmaps:
            rows[:, 1:-1] = bitmap
            y, x = np.divmod(np.flatnonzero(pixels[1:] != pixels[:-1]), rows.shape[1])
            parts.append(np.stack([x[::2], y[::2], x[1::2], y[::2] + 1], axis=1))
        return cls.from_parts(parts)
