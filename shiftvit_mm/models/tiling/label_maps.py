"""Blend the tiles' class probabilities into one label map."""

from typing import Any

import cv2
import numpy as np
import torch
from mmengine.structures import PixelData
from torch import Tensor

from .grid import OVERLAP, Grid
from .tiler import PredictTiles

# Between tiles, a pixel remembers only this many of its classes.
_KEPT_CLASSES = 4


def blend_label_maps(grid: Grid, predict_tiles: PredictTiles) -> dict[str, Any]:
    """Label each pixel by the sum of its tiles' probabilities, which fade towards their edges.

    Sums are held for one row of tiles, so memory does not grow with the number of classes.
    """
    (width, height), (tile_width, tile_height) = grid.size, grid.tile_size
    weights = (_fade(tile_height)[:, None] * _fade(tile_width))[..., None]
    sums = torch.zeros(tile_height, width, _KEPT_CLASSES)
    classes = torch.zeros_like(sums, dtype=torch.int16)
    for (row, column), sample in predict_tiles(grid):
        left, top, right, bottom = grid.window((row, column))
        scores = _probabilities(sample)
        if not row and not column:
            fits_a_byte = scores.shape[2] <= 256
            labels = torch.empty(height, width, dtype=torch.uint8 if fits_a_byte else torch.int16)
        elif not column:
            moved = top - grid.tops[row - 1]
            sums, classes = sums.roll(-moved, 0), classes.roll(-moved, 0)
            sums[-moved:] = 0
        kept = np.s_[:, left:right, : scores.shape[2]]
        scores *= weights.to(scores.device)
        scores.scatter_add_(2, classes[kept].to(scores.device).long(), sums[kept].to(scores.device))
        sums[kept], classes[kept] = scores.topk(min(_KEPT_CLASSES, scores.shape[2]))
        labels[top:bottom, left:right] = classes[:, left:right, 0]
    if grid.size != grid.image_size:
        enlarged = cv2.resize(
            labels.numpy(), grid.image_size, interpolation=cv2.INTER_NEAREST_EXACT
        )
        labels = torch.from_numpy(enlarged)
    return dict(pred_sem_seg=PixelData(data=labels[None]))


def _fade(length: int) -> Tensor:
    """Nearly 0 at a tile's edge, where the model lacks context, and 1 past the overlap."""
    places = torch.arange(length) + 0.5
    return (torch.minimum(places, length - places) / (OVERLAP * length)).clamp(max=1) ** 2


def _probabilities(sample: Any) -> Tensor:
    """As height x width x classes."""
    logits = sample.seg_logits.data
    if len(logits) == 1:  # Such a head has a threshold of its own, so its labels vote.
        return torch.nn.functional.one_hot(sample.pred_sem_seg.data[0].long(), 2).float()
    return logits.float().softmax(0).permute(1, 2, 0).contiguous()
