"""RoIAlign on channels-last maps: each bin is a weighted sum of a small block of pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor


def roi_align(x: Tensor, rois: Tensor, bins: tuple[int, int], scale: float) -> Tensor:
    """Pool (N, H, W, C) maps to (R, *bins, C), with aligned corners and adaptive sampling.

    Each row of `rois` is an image's index and x1, y1, x2, y2, which `scale` brings onto the map.
    """
    _, height, width, channels = x.shape
    if not len(rois):
        # Still a function of `x`, since DDP wants a gradient for every parameter.
        return x[:0, :1, :1].expand(0, *bins, channels)
    boxes = rois[:, 1:] * scale - 0.5
    rows, row_weights, row_counts = _axis_taps(boxes[:, 1], boxes[:, 3], bins[0], height)
    columns, column_weights, column_counts = _axis_taps(boxes[:, 0], boxes[:, 2], bins[1], width)
    rows = (rows + rois[:, :1].int() * height) * width

    # List every block's taps end to end, since a few long boxes have far more than the rest.
    counts = row_counts * column_counts
    starts = counts.cumsum(0) - counts
    roi = torch.repeat_interleave(counts)
    tap = torch.arange(len(roi)) - starts[roi]
    row, column = tap // column_counts[roi], tap % column_counts[roi]
    pixels = rows[:, None, roi, row] + columns[:, roi, column]
    weights = row_weights[:, None, roi, row] * column_weights[:, roi, column]
    offsets = torch.arange(bins[0] * bins[1])[:, None] * len(roi) + starts
    pooled = F.embedding_bag(
        pixels.flatten(),
        x.contiguous().view(-1, channels),
        offsets.flatten().int(),
        mode="sum",
        per_sample_weights=weights.flatten().to(x.dtype),
    )
    return pooled.view(*bins, -1, channels).permute(2, 0, 1, 3)


def _axis_taps(start: Tensor, end: Tensor, bins: int, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The pixels and weights along one axis, as (bins, R, taps), and each box's tap count."""
    extent = ((end - start) / bins)[:, None]
    samples = extent.ceil().clamp(min=1)
    sample = torch.arange(int(samples.max()))
    at = start[:, None] + torch.arange(bins)[:, None, None] * extent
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
    pixels = (first + torch.arange(weights.shape[2])).clamp(max=size - 1)
    return pixels.int(), weights, counts
