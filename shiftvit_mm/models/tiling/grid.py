"""Where the tiles of an image lie."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

# Neighbours share at least this much of their side.
OVERLAP = 0.25
# Each coarser grid shrinks the image this much more, for the objects that outgrow a finer tile.
ZOOM_OUT = 4

# A tile's row and column.
Cell = tuple[int, int]


@dataclass(frozen=True)
class Grid:
    """Equal tiles, evenly spread over a copy of an image that may be shrunk.

    Args:
        image_size: The image's width and height.
        size: Those of the copy.
        side: A tile's side in the copy, unless the copy is narrower.
    """

    image_size: tuple[int, int]
    size: tuple[int, int]
    side: int

    @classmethod
    def shrunk(cls, image_size: tuple[int, int], scale: float, side: int) -> "Grid":
        width, height = (max(1, round(length * scale)) for length in image_size)
        return cls(image_size, (width, height), side)

    @cached_property
    def lefts(self) -> list[int]:
        return _starts(self.size[0], self.side)

    @cached_property
    def tops(self) -> list[int]:
        return _starts(self.size[1], self.side)

    @cached_property
    def zoom(self) -> np.ndarray:
        """Multiplies a box in the copy into one in the image."""
        return np.tile(np.divide(self.image_size, self.size), 2)

    @property
    def tile_size(self) -> tuple[int, int]:
        return min(self.side, self.size[0]), min(self.side, self.size[1])

    def __len__(self) -> int:
        return len(self.tops) * len(self.lefts)

    def __iter__(self) -> Iterator[Cell]:
        return product(range(len(self.tops)), range(len(self.lefts)))

    def window(self, cell: Cell) -> tuple[int, int, int, int]:
        """Return a tile's left, top, right and bottom in the copy."""
        top, left, (width, height) = self.tops[cell[0]], self.lefts[cell[1]], self.tile_size
        return left, top, left + width, top + height

    def cells_under(self, box: np.ndarray) -> Iterator[Cell]:
        """Yield the tiles that share pixels with a box in the image."""
        left, top, right, bottom = box / self.zoom
        rows, columns = (
            range(bisect_right(starts, low - self.side), bisect_left(starts, high))
            for starts, low, high in ((self.tops, top, bottom), (self.lefts, left, right))
        )
        return product(rows, columns)


def with_coarser(finest: Grid) -> Sequence[Grid]:
    """Return `finest`, and ever coarser grids up to one whose only tile is the whole image."""
    grids = [finest]
    while len(last := grids[-1]) > 1:
        long_side = max(max(last.size) / ZOOM_OUT, last.side)
        grids.append(Grid.shrunk(last.image_size, long_side / max(last.image_size), last.side))
    return grids


def _starts(length: int, side: int) -> list[int]:
    room = max(0, length - side)
    count = 1 + math.ceil(room / math.floor(side * (1 - OVERLAP)))
    return np.linspace(0, room, count).round().astype(int).tolist()
