"""RoIAlign in plain PyTorch: each bin is a weighted sum of a small block of pixels.

Both passes are embedding bags, which sum in a fixed order, and in float32 or better.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..modes import refuse_double_backward


def plain_roi_align(
    maps: list[Tensor], rois: Tensor, levels: Tensor, scales: list[float], bins: list[int]
) -> Tensor:
    """`roi_align` on any device, a level at a time."""
    return _RoIAlign.apply(rois, levels, scales, bins, *maps)


class _RoIAlign(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rois: Tensor, levels: Tensor, scales: list[float], bins: list[int], *maps: Tensor
    ) -> Tensor:
        images, _, _, channels = maps[0].shape
        is_real = rois.isfinite().all(1) & (rois[:, 0] >= 0) & (rois[:, 0] < images)
        is_real &= (levels >= 0) & (levels < len(maps))
        out = maps[0].new_empty(len(rois), *bins, channels)
        out.index_fill_(0, (~is_real).nonzero()[:, 0], 0)
        ctx.shapes, ctx.taps = [x.shape for x in maps], {}
        for level, (x, scale) in enumerate(zip(maps, scales, strict=True)):
            place = (is_real & (levels == level)).nonzero()[:, 0]
            if not len(place):
                continue
            pixels, weights, roi, starts = _taps(rois[place], scale, bins, *x.shape[1:3])
            offsets = torch.arange(len(pixels), device=x.device)[:, None] * len(roi) + starts
            sums = _weighted_sums(x, pixels.flatten(), weights.flatten(), offsets.flatten())
            out[place] = sums.view(*bins, -1, channels).permute(2, 0, 1, 3).to(out.dtype)
            ctx.taps[level] = pixels, weights, place[roi]
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        refuse_double_backward()
        grad = grad.contiguous()
        grads = (
            _map_grad(grad, shape, *ctx.taps[i]) if i in ctx.taps else grad.new_zeros(shape)
            for i, shape in enumerate(ctx.shapes)
        )
        return None, None, None, None, *grads


def _map_grad(
    grad: Tensor, shape: torch.Size, pixels: Tensor, weights: Tensor, roi: Tensor
) -> Tensor:
    """The same taps, sorted by pixel."""
    cell, tap = used = weights.nonzero(as_tuple=True)
    pixels, order = pixels[used].sort(stable=True)
    counts = pixels.bincount(minlength=shape[:3].numel())
    rows = (roi[tap] * len(weights) + cell)[order]
    return _weighted_sums(grad, rows, weights[used][order], counts.cumsum(0) - counts).view(shape)


def _weighted_sums(x: Tensor, rows: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    table = x.detach().contiguous().view(-1, x.shape[3])
    return F.embedding_bag(
        rows.int(), table, offsets.int(), mode="sum", per_sample_weights=weights.to(x.dtype)
    )


def _taps(
    rois: Tensor, scale: float, bins: list[int], height: int, width: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Pixels and weights as (bins, taps), each tap's box, and each box's first tap."""
    boxes = rois[:, 1:] * scale - 0.5
    rows, row_weights, row_counts = _axis_taps(boxes[:, 1], boxes[:, 3], bins[0], height)
    columns, column_weights, column_counts = _axis_taps(boxes[:, 0], boxes[:, 2], bins[1], width)
    rows = (rows + rois[:, :1].int() * height) * width

    # List every block's taps end to end, since a few long boxes have far more than the rest.
    counts = row_counts * column_counts
    starts = counts.cumsum(0) - counts
    roi = torch.repeat_interleave(counts)
    tap = torch.arange(len(roi), device=rois.device) - starts[roi]
    row, column = tap // column_counts[roi], tap % column_counts[roi]
    pixels = rows[:, None, roi, row] + columns[:, roi, column]
    weights = row_weights[:, None, roi, row] * column_weights[:, roi, column]
    return pixels.flatten(0, 1), weights.flatten(0, 1), roi, starts


def _axis_taps(start: Tensor, end: Tensor, bins: int, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The pixels and weights along one axis, as (bins, R, taps), and each box's tap count."""
    # CUDA would multiply by a number's reciprocal, which can round up to one more sample.
    extent = ((end - start) / start.new_full((), bins))[:, None].clamp(0, 2**30)
    samples = extent.ceil().clamp(min=1)
    at = start[:, None] + torch.arange(bins, device=start.device)[:, None, None] * extent
    # Samples are over half a pixel apart, so this many span the map, however large the box.
    sample = torch.arange(min(int(samples.max()), 2 * size + 6), device=start.device)
    sample = sample + ((-2 - at) * samples / extent.clamp(min=1)).floor().clamp(0, 2**30)
    at = at + (sample + 0.5) * extent / samples
    share = ((sample < samples) & (extent > 0) & (at >= -1) & (at <= size)) / samples
    at = at.clamp(0, size - 1)
    below = at.floor()
    first = below[..., :1]
    tap = ((below - first) * (share > 0)).long()
    counts = tap.amax((0, 2)) + 2
    weights = at.new_zeros(bins, len(start), int(counts.max()))
    weights.scatter_add_(2, tap, share * (1 - (at - below)))
    weights.scatter_add_(2, tap + 1, share * (at - below))
    pixels = (first + torch.arange(weights.shape[2], device=start.device)).clamp(max=size - 1)
    return pixels.int(), weights, counts
