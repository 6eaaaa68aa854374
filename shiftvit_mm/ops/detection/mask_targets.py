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
from ..dispatch import autocast, takes_kernel
from ..kernels.guard import guard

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
    objects, boxes = objects.long(), boxes.detach().float()
    if takes_kernel(targets_work, boxes, *bins):
        return _targets_op(*runs, objects, boxes, canvas, bins)
    return plain_targets(runs, objects, boxes, canvas, bins)


@guard("The Triton kernel of mask targets")
def targets_work(device: torch.device, *bins: int) -> None:
    """Noise, which has several blocks of runs, under boxes that reach past the canvas."""
    noise = np.random.default_rng(0).random((2, 9, 19)) < 0.5
    runs = MaskRuns(*map(torch.from_numpy, Runs.from_bitmaps(noise)))
    objects, canvas = torch.tensor([0, 1, 1, -1]), (64, 96)
    corners = [[-3, -2, 25, 12], [2.3, 1.1, 4.4, 8], [1, 2, 90.7, 70], [5, 5, 9, 9]]
    boxes = torch.tensor(corners, dtype=torch.float32)
    found = _targets_op(*(each.to(device) for each in (*runs, objects, boxes)), canvas, bins).cpu()
    if (
        not (error := (found - plain_targets(runs, objects, boxes, canvas, bins)).abs().max())
        < 1e-5
    ):
        raise ArithmeticError(f"a target is off by {error:.2g}")


@torch.library.custom_op("shiftvit_mm::mask_targets", mutates_args=())
def _targets_op(
    edges: Tensor,
    offsets: Tensor,
    objects: Tensor,
    boxes: Tensor,
    canvas: Sequence[int],
    bins: Sequence[int],
) -> Tensor:
    from ..kernels.mask_targets import mask_targets

    edges, offsets, objects, boxes = (
        each.contiguous() for each in (edges, offsets, objects, boxes)
    )
    with torch.cuda.device_of(boxes):
        return mask_targets(edges, offsets, objects, boxes, *canvas, *bins)


@_targets_op.register_fake
def _(
    edges: Tensor, offsets: Tensor, objects: Tensor, boxes: Tensor, canvas: Any, bins: Any
) -> Tensor:
    return boxes.new_empty(boxes.shape[0], *bins)


def plain_targets(
    runs: MaskRuns, objects: Tensor, boxes: Tensor, canvas: Sequence[int], bins: Sequence[int]
) -> Tensor:
    """`mask_targets` in plain PyTorch. It reads the number of runs from the device."""
    (edges, offsets), (height, width), (rows, columns) = runs, canvas, bins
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
        with autocast(boxes.device, None):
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
        # A GPU would multiply by the reciprocal of a plain number.
        extent = ((end - start) / torch.full_like(end, bins)).clamp(min=0)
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
