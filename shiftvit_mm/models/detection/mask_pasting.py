"""From small masks of probabilities and their boxes to masks of the whole image."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ...errors import UserError
from ...utils.rle import encode_region


def paste_bitmaps(masks: Tensor, boxes: Tensor, size: tuple[int, int], threshold: float) -> Tensor:
    """(R, H, W) booleans; as in mmdet, a negative threshold gives probabilities in 0..255."""
    out = masks.new_zeros(len(masks), *size, dtype=torch.bool if threshold >= 0 else torch.uint8)
    for bitmap, (left, top, columns) in zip(out, _resample_masks(masks, boxes, size), strict=True):
        region = bitmap[top : top + columns.shape[1], left : left + len(columns)]
        region.copy_((columns >= threshold if threshold >= 0 else columns * 255).T)
    return out


def paste_rles(masks: Tensor, boxes: Tensor, size: tuple[int, int], threshold: float) -> list[dict]:
    """COCO's run-length encoding of the same bitmaps, found from each box's region alone."""
    if threshold < 0:
        raise UserError("RLE masks are binary. Set test_cfg.rcnn.mask_thr_binary to 0 or more.")
    return [
        encode_region(columns.numpy() >= threshold, left, top, *size)
        for left, top, columns in _resample_masks(masks.cpu(), boxes.cpu(), size)
    ]


MASK_FORMATS = {"bitmap": paste_bitmaps, "rle": paste_rles}


def _resample_masks(
    masks: Tensor, boxes: Tensor, size: tuple[int, int]
) -> Iterator[tuple[int, int, Tensor]]:
    """Each mask resampled over its box and a pixel around: left, top, and the values by column."""
    corners = boxes.nan_to_num()
    limits = boxes.new_tensor([size[1], size[0]] * 2)
    outer = torch.cat([corners[:, :2].floor() - 1, corners[:, 2:].ceil() + 1], dim=1)
    spans = outer.clamp(min=0).minimum(limits).long().tolist()
    for mask, box, (left, top, right, bottom) in zip(masks, corners.tolist(), spans, strict=True):
        across = _bilinear_weights(range(left, right), box[0], box[2], mask.shape[1], mask.device)
        down = _bilinear_weights(range(top, bottom), box[1], box[3], mask.shape[0], mask.device)
        yield left, top, across @ (down @ mask).T


def _bilinear_weights(
    pixels: range, start: float, end: float, cells: int, device: torch.device
) -> Tensor:
    """Bilinear weights, (pixels, cells), of cells spread from `start` to `end` amid zeros."""
    centres = torch.arange(len(pixels), device=device) + (pixels.start + 0.5 - start)
    # A box without extent takes its mask's middle.
    at = centres * (cells / (end - start)) if end != start else torch.full_like(centres, cells / 2)
    return (1 - (at[:, None] - 0.5 - torch.arange(cells, device=device)).abs()).relu_()
