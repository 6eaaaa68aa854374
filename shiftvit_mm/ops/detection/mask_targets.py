"""The mask head's targets, pooled from runs of pixels.

RoIAlign is linear and separable. So what a rectangle of ones adds to a bin is the weight of its
columns times that of its rows, each a difference of two cumulative weights. No bitmap is needed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...utils.runs import Runs

_BLOCK = 32  # Runs in one matrix product.
_CHUNK = 128  # Blocks at a time, whose weights stay in a CPU's cache.


class MaskRuns(NamedTuple):
    """`Runs` as tensors, for all objects of a batch."""

    edges: Tensor
    offsets: Tensor


def pack_masks(masks: Sequence[Any], slots: int) -> MaskRuns:
    """Gather a batch's masks. Object g of image n gets the number `n * slots + g`.

    Args:
        masks: Each image's `BitmapMasks`. Those that have a `to_runs` are not decoded.
        slots: At least the number of objects in any image.
    """
    counts = np.zeros((len(masks), slots), np.int64)
    edges = [np.empty((0, 4), np.int32)]
    for row, each in zip(counts, masks, strict=True):
        if len(each) > slots:
            raise ValueError(f"An image has {len(each)} masks, but there are {slots} slots.")
        runs = each.to_runs() if hasattr(each, "to_runs") else Runs.from_bitmaps(each.to_ndarray())
        row[: len(each)] = np.diff(runs.offsets)
        edges.append(runs.edges)
    offsets = np.append(0, counts.cumsum())
    return MaskRuns(torch.from_numpy(np.concatenate(edges)), torch.from_numpy(offsets))


def mask_targets(
    runs: MaskRuns,
    objects: Tensor,
    boxes: Tensor,
    canvas: tuple[int, int],
    size: int | Sequence[int],
) -> Tensor:
    """Pool each box from its object's mask, by aligned RoIAlign with adaptive sampling.

    Args:
        runs: The batch's masks.
        objects: (R,) numbers of objects, as `pack_masks` gives them. -1 gives zeros.
        boxes: (R, 4) corners, which are clipped to the canvas.
        canvas: The height and width to which the masks are padded with zeros.
        size: The height and width of a target.

    Returns:
        (R, *size) shares from 0 to 1, in float32 whatever autocast says.
    """
    bins = (size, size) if isinstance(size, int) else size
    return _targets_op(*runs, objects.long(), boxes.detach().float(), *canvas, *bins)


@torch.library.custom_op("shiftvit_mm::mask_targets", mutates_args=())
def _targets_op(
    edges: Tensor,
    offsets: Tensor,
    objects: Tensor,
    boxes: Tensor,
    height: int,
    width: int,
    rows: int,
    columns: int,
) -> Tensor:
    with torch.autocast(boxes.device.type, enabled=False):
        return plain_targets(edges, offsets, objects, boxes, height, width, rows, columns)


@_targets_op.register_fake
def _(edges: Tensor, offsets: Tensor, objects: Tensor, boxes: Tensor, *sizes: int) -> Tensor:
    return boxes.new_empty(boxes.shape[0], *sizes[2:])


def plain_targets(
    edges: Tensor,
    offsets: Tensor,
    objects: Tensor,
    boxes: Tensor,
    height: int,
    width: int,
    rows: int,
    columns: int,
) -> Tensor:
    """`mask_targets` in plain PyTorch. It reads the number of runs from the device."""
    first, last = offsets[objects.clamp(min=0)], offsets[objects + 1]
    blocks = (last - first + _BLOCK - 1) // _BLOCK
    owners = torch.repeat_interleave(blocks)
    starts = torch.arange(len(owners), device=boxes.device) - (blocks.cumsum(0) - blocks)[owners]
    starts = first[owners] + starts * _BLOCK
    across, down = _Bins.of(boxes[:, ::2], columns, width), _Bins.of(boxes[:, 1::2], rows, height)
    sums = boxes.new_zeros(len(boxes), rows, columns)
    for roi, start in zip(owners.split(_CHUNK), starts.split(_CHUNK), strict=True):
        run = start[:, None] + torch.arange(_BLOCK, device=boxes.device)
        block = (edges[run.clamp(max=len(edges) - 1)] * (run < last[roi, None])[..., None]).mT
        products = down.weigh(roi, block[:, 1::2]) @ across.weigh(roi, block[:, ::2]).mT
        sums.index_add_(0, roi, products)
    return sums / (across.samples * down.samples).clamp(min=1)


class _Bins(NamedTuple):
    """The boxes' bins along one axis. Samples are placed with torchvision's own roundings."""

    starts: Tensor
    extent: Tensor
    samples: Tensor
    limit: int

    @classmethod
    def of(cls, spans: Tensor, bins: int, limit: int) -> "_Bins":
        start, end = (spans.nan_to_num().clamp(0, limit) - 0.5)[..., None, None].unbind(1)
        extent = ((end - start) / bins).clamp(min=0)
        starts = start + torch.arange(bins, device=spans.device)[:, None] * extent
        return cls(starts, extent, extent.ceil(), limit)

    def weigh(self, roi: Tensor, spans: Tensor) -> Tensor:
        """What each bin's samples take from the pixels in (B, 2, runs) spans: (B, bins, runs)."""
        starts, extent, samples = self.starts[roi], self.extent[roi], self.samples[roi]
        # A sample beyond the outermost pixel's centre takes all from that pixel.
        edge = spans.flatten(1)[:, None]
        edge = edge.float() - (edge == 0).float() + (edge >= self.limit)
        divisor, extent = samples.clamp(min=1), extent.clamp(min=1e-20)
        # Samples are over half a pixel apart, so at most two take from both sides of an edge.
        whole = (edge - 1 - starts).mul_(divisor / extent).add_(0.5).floor_()
        whole = whole.clamp_(max=samples - 2).clamp_(min=0)
        before = whole.clone()
        for step in (0.5, 1.5):
            at = (whole + step).mul_(extent).div_(divisor).add_(starts)
            before.addcmul_(torch.sub(edge, at, out=at).clamp_(0, 1), (step < samples).float())
        low, high = before.chunk(2, dim=2)
        return high - low
