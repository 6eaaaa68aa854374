"""Where masks that are stretched over their boxes cross a threshold, with no pixel computed.

Down one column of the image, a bilinearly resampled mask is a straight line from each cell's
centre to the next. So the work is a box's width times the mask's cells, whatever its height.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

# Columns at a time. The first fit a CPU's cache. The second take 0.5 GB, and are more than 100
# masks have in a photo 8000 pixels wide.
_CPU_COLUMNS, _GPU_COLUMNS = 2**13, 2**20
# Pixels of the masks that are drawn together. A CPU draws each alone, within its own box.
_CPU_PIXELS, _GPU_PIXELS = 0, 2**28
_FAR = 1e30


class Placement(NamedTuple):
    """How R masks lie along one axis. Each covers its box and a pixel around, within the image.

    Attributes:
        first: The first pixel covered.
        length: How many are covered.
        middle: The middle of the box, from the centre of that first pixel.
        cell: The size of a mask's cell in pixels. A box without extent takes its mask's middle.
    """

    first: Tensor
    length: Tensor
    middle: Tensor
    cell: Tensor


def place_masks(masks: Tensor, boxes: Tensor, size: tuple[int, int]) -> tuple[Placement, Placement]:
    """How (R, h, w) masks lie across and down an image of this height and width."""
    corners = boxes.float().nan_to_num().clamp(-_FAR, _FAR).T
    start, end = corners[:2], corners[2:]
    outer, cell = torch.stack([start.floor() - 1, end.ceil() + 1]), end - start
    for axis in range(2):
        outer[:, axis].clamp_(0, size[1 - axis])
        cell[axis].div_(masks.shape[2 - axis])
    first, last = outer
    middle = (start - first).lerp_(end - first, 0.5) - 0.5
    fields = first.long(), (last - first).relu_().long(), middle, cell.masked_fill_(cell == 0, _FAR)
    across, down = map(Placement._make, zip(*fields, strict=True))
    return across, down


def list_regions(across: Placement, down: Placement) -> list[list[int]]:
    """The left, top, right and bottom of what each mask covers."""
    ends = [axis.first + axis.length for axis in (across, down)]
    return torch.stack([across.first, down.first, *ends], dim=1).tolist()


def find_crossings(masks: Tensor, across: Placement, down: Placement, threshold: float) -> Tensor:
    """Return (3, K) rows of a mask, a column and the row at which that column turns on or off.

    A pixel reaches the threshold if an odd number of its column's crossings have its row or a
    smaller one. They come mask by mask, and alternate between on and off. The host waits once,
    and once more for each chunk of columns.

    Args:
        masks: (R, h, w) probabilities, amid zeros.
        across: Their placement along x.
        down: Their placement along y.
        threshold: 0 or more.
    """
    if threshold == 0:  # Even the zeros around a mask reach it.
        return find_crossings(torch.ones_like(masks), _magnified(across), _magnified(down), 0.5)
    _, height, width = masks.shape
    masks, cell = masks.float().nan_to_num(), down.cell.abs()
    masks = torch.where(down.cell[:, None, None] < 0, masks.flip(1), masks)
    table = F.pad(masks.mT, (1, 1, 1, 2)).flatten(0, 1)
    ends = across.length.cumsum(0)
    starts, total = ends - across.length, int(across.length.sum())
    step = _CPU_COLUMNS if masks.is_cpu else _GPU_COLUMNS
    found = [ends.new_empty(3, 0)]
    for start in range(0, total, step):
        columns = torch.arange(start, min(start + step, total), device=masks.device)
        owners = torch.searchsorted(ends, columns, right=True)
        columns -= starts.gather(0, owners)
        at = (columns - across.middle.gather(0, owners)) / across.cell.gather(0, owners)
        at = at.add_((width + 1) / 2).clamp_(0, width + 1)
        left = at.long().add_(owners, alpha=width + 3)
        profiles = table.index_select(0, left)
        profiles.lerp_(table[1:].index_select(0, left), at.frac_()[:, None])

        # Each profile starts and ends with a zero, so none changes into the next.
        values = profiles.flatten()
        is_on = values >= threshold
        column, knot = (is_on ^ is_on.roll(-1)).view_as(profiles).nonzero().T
        change = knot.add(column, alpha=height + 2)
        before, owner = values.gather(0, change), owners.gather(0, column)
        slope = values[1:].gather(0, change) - before
        at = (knot - (height + 1) / 2).addcdiv_(threshold - before, slope)
        at = down.middle.gather(0, owner).addcmul_(at, cell.gather(0, owner))
        row = torch.where(slope > 0, at.ceil(), at.floor() + 1).relu_()
        row = row.minimum(down.length.gather(0, owner)).long() + down.first.gather(0, owner)
        found.append(
            torch.stack([owner, columns.gather(0, column) + across.first.gather(0, owner), row])
        )
    return torch.cat(found, dim=1)


def draw_crossings(
    crossings: Tensor, across: Placement, down: Placement, size: tuple[int, int]
) -> Tensor:
    """Turn what `find_crossings` found into (R, *size) booleans."""
    regions, (owner, column, row) = list_regions(across, down), crossings
    out = torch.zeros(len(regions), *size, dtype=torch.bool, device=crossings.device)
    count = max(1, (_CPU_PIXELS if out.is_cpu else _GPU_PIXELS) // (size[0] * size[1]))
    firsts = torch.arange(0, len(out) + count, count, device=out.device)
    # A cumulative sum down each column draws it. Eight columns share a word, a byte to each.
    word, steps = column >> 3, 1 << (column & 7) * 8
    steps[1::2].neg_()
    for n, (start, end) in enumerate(pairwise(torch.searchsorted(owner, firsts).tolist())):
        if start == end:
            continue
        group = slice(n * count, (n + 1) * count)
        lefts, tops, rights, bottoms = zip(*regions[group], strict=True)
        left, top, right, bottom = min(lefts) // 8 * 8, min(tops), max(rights), max(bottoms)
        words = steps.new_zeros(len(tops), bottom - top + 1, (right - left + 7) // 8)
        mask_stride, row_stride, _ = words.stride()
        places = word[start:end] - (group.start * mask_stride + top * row_stride + left // 8)
        places.add_(owner[start:end], alpha=mask_stride).add_(row[start:end], alpha=row_stride)
        words.view(-1).index_add_(0, places, steps[start:end])
        pixels = words.cumsum_(1).bitwise_and_(0x0101_0101_0101_0101).view(torch.bool)
        out[group, top:bottom, left:right] = pixels[:, :-1, : right - left]
    return out


def _magnified(placement: Placement) -> Placement:
    return placement._replace(cell=torch.full_like(placement.cell, _FAR))
