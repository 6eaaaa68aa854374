"""RoIAlign on channels-last maps: each bin is a weighted sum of a small block of pixels."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..modes import refuse_double_backward


def roi_align(
    maps: Sequence[Tensor],
    rois: Tensor,
    levels: Tensor,
    scales: Sequence[float],
    bins: Sequence[int],
) -> Tensor:
    """Average each box's bins, with aligned corners and adaptive sampling, to (R, *bins, C).

    The result has the type of the maps, and only they get a gradient.

    Args:
        maps: One to five (N, H, W, C) maps.
        rois: (R, 5), float32: an image's index and x1, y1, x2, y2. A row that is not finite, or
            names no image, gives zeros.
        levels: (R,), long: each box's map. -1 marks padding, which gives zeros.
        scales: For each map, the factor that brings a box onto it.
        bins: How many there are down and across.
    """
    pool = _roi_align_op if rois.is_meta else plain_roi_align
    return pool(list(maps), rois.detach(), levels, list(scales), list(bins))


def plain_roi_align(
    maps: list[Tensor], rois: Tensor, levels: Tensor, scales: list[float], bins: list[int]
) -> Tensor:
    """`roi_align` in plain PyTorch, a level at a time."""
    is_real = rois.isfinite().all(1) & (rois[:, 0] >= 0) & (rois[:, 0] < len(maps[0]))
    places = [(is_real & (levels == level)).nonzero()[:, 0] for level in range(len(maps))]
    with torch.autocast(rois.device.type, enabled=False):
        pooled = torch.cat(
            [
                _pool_level(x, rois[place], bins, scale).to(x.dtype)
                for x, place, scale in zip(maps, places, scales, strict=True)
            ]
        )
        out = pooled.new_zeros(len(rois), *pooled.shape[1:])
        return out.index_copy_(0, torch.cat(places), pooled)


def _pool_level(x: Tensor, rois: Tensor, bins: list[int], scale: float) -> Tensor:
    _, height, width, channels = x.shape
    if not len(rois):
        # Still a function of `x`, since DDP wants a gradient for every parameter.
        return x[:0, :1, :1].expand(0, *bins, channels)
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    boxes = rois[:, 1:] * scale - 0.5
    rows, row_weights, row_counts = _axis_taps(boxes[:, 1], boxes[:, 3], bins[0], height)
    columns, column_weights, column_counts = _axis_taps(boxes[:, 0], boxes[:, 2], bins[1], width)
    rows = (rows + rois[:, :1].int() * height) * width

    # List every block's taps end to end, since a few long boxes have far more than the rest.
    counts = row_counts * column_counts
    starts = counts.cumsum(0) - counts
    roi = torch.repeat_interleave(counts)
    tap = torch.arange(len(roi), device=x.device) - starts[roi]
    row, column = tap // column_counts[roi], tap % column_counts[roi]
    pixels = rows[:, None, roi, row] + columns[:, roi, column]
    weights = row_weights[:, None, roi, row] * column_weights[:, roi, column]
    offsets = torch.arange(bins[0] * bins[1], device=x.device)[:, None] * len(roi) + starts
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
    extent = ((end - start) / bins)[:, None].clamp(0, 2**30)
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


@torch.library.custom_op("shiftvit_mm::roi_align", mutates_args=())
def _roi_align_op(
    maps: list[Tensor], rois: Tensor, levels: Tensor, scales: list[float], bins: list[int]
) -> Tensor:
    raise NotImplementedError("Only meta tensors come here.")


@torch.library.custom_op("shiftvit_mm::roi_align_backward", mutates_args=())
def _backward_op(
    grad: Tensor, rois: Tensor, levels: Tensor, scales: list[float], sizes: list[int]
) -> list[Tensor]:
    """`sizes` holds each map's N, H and W in turn."""
    raise NotImplementedError("Only meta tensors come here.")


@_roi_align_op.register_fake
def _pooled_shape(maps: list[Tensor], rois: Tensor, *rest: Any) -> Tensor:
    return maps[0].new_empty((rois.shape[0], *rest[-1], maps[0].shape[3]))


@_backward_op.register_fake
def _grad_shapes(grad: Tensor, *rest: Any) -> list[Tensor]:
    sizes = rest[-1]
    return [grad.new_empty((*sizes[i : i + 3], grad.shape[3])) for i in range(0, len(sizes), 3)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    maps, rois, levels, ctx.scales, _ = inputs
    ctx.sizes = [size for x in maps for size in x.shape[:3]]
    ctx.save_for_backward(rois, levels)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    refuse_double_backward()
    return _backward_op(grad, *ctx.saved_tensors, ctx.scales, ctx.sizes), None, None, None, None


_roi_align_op.register_autograd(_backward, setup_context=_save)
