"""Show a model an image tile by tile, for validation, testing and prediction alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import mmcv
import numpy as np
from mmengine.dataset import Compose, pseudo_collate

from ...errors import UserError
from .grid import Cell, Grid

MOST_TILES = 40_000
_SMALLEST_TILE = 8
# A network's coarsest stride: a thinner input is enlarged.
_SMALLEST_INPUT = 32
_BATCH_PIXELS, _LARGEST_BATCH = 2**19, 8

# Yields each tile of a grid, row by row, with the model's data sample for it.
PredictTiles = Callable[[Grid], Iterator[tuple[Cell, Any]]]
# Given the finest grid, returns the prediction fields of the whole image's data sample.
Stitch = Callable[[Grid, PredictTiles], dict[str, Any]]


class Tiler:
    """Predicts on an image of any size at one scale.

    Args:
        stitch: The task's way to join the answers.
        side: A tile's side, as the model sees it.
        scale: The model's pixels for each of the image's.
        steps: The test pipeline, less its loading and resizing.
        resizing: The `interpolation` and `backend` of that resizing, where it states them.
        dtype: That of the pixels which the steps take.
    """

    def __init__(
        self,
        stitch: Stitch,
        side: int,
        scale: float,
        steps: Sequence[Any],
        resizing: Mapping[str, str],
        dtype: type = np.uint8,
    ) -> None:
        self.side, self.scale = side, scale
        self._stitch, self._pipeline, self._dtype = stitch, Compose(steps), dtype
        self._resize = partial(mmcv.imresize, **resizing)

    def grid(self, width: int, height: int, name: object = "The image") -> Grid:
        """Lay tiles over an image. It is shrunk as a whole, but enlarged only tile by tile."""
        side = max(_SMALLEST_TILE, round(self.side / max(self.scale, 1)))
        grid = Grid.shrunk((width, height), min(self.scale, 1), side)
        if len(grid) > MOST_TILES:
            raise UserError(
                f"{name} would need {len(grid):,} tiles, past the limit of {MOST_TILES:,}. Make "
                "them larger with --image-size, or pass --no-tile."
            )
        return grid

    def __call__(self, step: Callable[[Any], list[Any]], bgr: np.ndarray) -> dict[str, Any]:
        """Return the fields of the image's data sample. `step` runs the model on a batch."""
        finest = self.grid(bgr.shape[1], bgr.shape[0])

        def predict_tiles(grid: Grid) -> Iterator[tuple[Cell, Any]]:
            copy, cells = bgr, iter(grid)
            if grid.size != grid.image_size:
                # The finest is resized as in training. The others would alias.
                resize = partial(mmcv.imresize, interpolation="area")
                copy = (self._resize if grid is finest else resize)(bgr, grid.size)
            count = max(1, min(_LARGEST_BATCH, _BATCH_PIXELS // self.side**2))
            while batch := list(islice(cells, count)):
                tiles = [self._pack(copy, grid, cell) for cell in batch]
                yield from zip(batch, step(pseudo_collate(tiles)), strict=True)

        return self._stitch(finest, predict_tiles)

    def test_step(self, step: Callable[[Any], list[Any]], batch: Mapping[str, Any]) -> list[Any]:
        """Add the predictions to the data samples of a loader's batch of whole images."""
        for image, sample in zip(batch["inputs"], batch["data_samples"], strict=True):
            sample.set_data(self(step, image.permute(1, 2, 0).contiguous().numpy()))
        return batch["data_samples"]

    def _pack(self, copy: np.ndarray, grid: Grid, cell: Cell) -> dict[str, Any]:
        left, top, right, bottom = grid.window(cell)
        tile: np.ndarray = np.ascontiguousarray(copy[top:bottom, left:right], self._dtype)
        factor = max(self.side / grid.side, _SMALLEST_INPUT / min(grid.tile_size))
        width, height = (round(length * factor) for length in grid.tile_size)
        loaded = dict(
            img=self._resize(tile, (width, height)) if factor != 1 else tile,
            img_shape=(height, width),
            ori_shape=tile.shape[:2],
            scale_factor=(width / tile.shape[1], height / tile.shape[0]),
            img_id=0,
            img_path=None,
        )
        packed = self._pipeline(loaded)
        packed["data_samples"].set_metainfo(dict(is_tile=True))
        return packed


def tiler_of(dataset: Any) -> Tiler | None:
    """Return the tiler of a validation set that yields whole images for one, inside any wrapper."""
    while hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    return getattr(dataset, "tiler", None)
