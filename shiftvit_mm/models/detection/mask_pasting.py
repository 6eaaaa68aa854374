"""From small masks of probabilities and their boxes to masks of the whole image."""

import torch
from torch import Tensor

from ...errors import UserError
from ...ops.detection.mask_crossings import (
    Placement,
    draw_crossings,
    find_crossings,
    list_regions,
    place_masks,
)
from ...utils.rle import encode_changes


def paste_bitmaps(masks: Tensor, boxes: Tensor, size: tuple[int, int], threshold: float) -> Tensor:
    """(R, H, W) booleans; as in mmdet, a negative threshold gives probabilities in 0..255."""
    across, down = place_masks(masks, boxes, size)
    if threshold < 0:
        return _paste_probabilities(masks, across, down, size)
    return draw_crossings(find_crossings(masks, across, down, threshold), across, down, size)


def paste_rles(masks: Tensor, boxes: Tensor, size: tuple[int, int], threshold: float) -> list[dict]:
    """COCO's run-length encoding of the same bitmaps. Only the runs' ends leave the device."""
    if threshold < 0:
        raise UserError("RLE masks are binary. Set test_cfg.rcnn.mask_thr_binary to 0 or more.")
    height, width = size
    owner, column, row = find_crossings(masks, *place_masks(masks, boxes, size), threshold)
    places = owner * (height * width + 1) + column * height + row
    return encode_changes(places.cpu().numpy(), len(masks), height, width)


MASK_FORMATS = {"bitmap": paste_bitmaps, "rle": paste_rles}


def _paste_probabilities(
    masks: Tensor, across: Placement, down: Placement, size: tuple[int, int]
) -> Tensor:
    out = masks.new_zeros(len(masks), *size, dtype=torch.uint8)
    for n, (left, top, right, bottom) in enumerate(list_regions(across, down)):
        rows = _bilinear_weights(down, n, bottom - top, masks.shape[1])
        columns = _bilinear_weights(across, n, right - left, masks.shape[2])
        out[n, top:bottom, left:right] = (rows @ masks[n] @ columns.T).mul_(255)
    return out


def _bilinear_weights(placement: Placement, n: int, pixels: int, cells: int) -> Tensor:
    """The (pixels, cells) weights of mask n."""
    device = placement.cell.device
    at = (torch.arange(pixels, device=device) - placement.middle[n]) / placement.cell[n]
    return (1 - (at[:, None] + (cells - 1) / 2 - torch.arange(cells, device=device)).abs()).relu_()
