"""RoIPool and deformable RoI pooling. The arguments are in the order of mmcv's functions."""

import torch
import torch.nn.functional as F
from mmengine.utils import to_2tuple
from torch import Tensor

from .precision import at_least_float32


def roi_pool(
    x: Tensor, rois: Tensor, output_size: int | tuple[int, int], spatial_scale: float = 1.0
) -> Tensor:
    """The maximum of the pixels that each bin touches, or 0 where it touches none.

    Unlike torchvision, mmcv does not round a box's corners before it divides the box into bins.

    Args:
        x: (N, C, H, W) maps.
        rois: (R, 5): an image's index, and x1, y1, x2, y2, the last pixel included.
        output_size: The bins down and across.
        spatial_scale: The factor that brings a box onto the maps.
    """
    bins = to_2tuple(output_size)
    rois = at_least_float32(rois.detach()).cpu()
    starts, ends = rois[:, 1:3] * spatial_scale, (rois[:, 3:] + 1) * spatial_scale
    pooled = [x[:0, :, :1, :1].expand(-1, -1, *bins)]
    for image, start, end in zip(rois[:, 0].long().tolist(), starts, ends, strict=True):
        rows = _max_in_bins(x[image], start[1], end[1], bins[0])
        pooled.append(_max_in_bins(rows.mT, start[0], end[0], bins[1]).mT[None])
    return torch.cat(pooled)


def _max_in_bins(x: Tensor, start: Tensor, end: Tensor, bins: int) -> Tensor:
    """Pool the rows of a (C, H, W) map to (C, bins, W)."""
    edges = (torch.arange(bins + 1) * ((end - start) / bins) + start).clamp(0, x.shape[1])
    spans = zip(edges[:-1].floor().long().tolist(), edges[1:].ceil().long().tolist(), strict=True)
    maxima = [
        x[:, first:last].max(1).values if first < last and start < end else x[:, 0] * 0
        for first, last in spans
    ]
    return torch.stack(maxima, dim=1)


def deform_roi_pool(
    x: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    output_size: int | tuple[int, int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Tensor:
    """RoIAlign in which each bin moves by its own offset.

    Args:
        x: (N, C, H, W) maps.
        rois: (R, 5): an image's index, and x1, y1, x2, y2.
        offset: (R, 2, *output_size): each bin's move in x, then in y. None moves nothing.
        output_size: The bins down and across.
        spatial_scale: The factor that brings a box onto the maps.
        sampling_ratio: The samples along each side of a bin, or 0 for about one a pixel.
        gamma: The share of the box's side that an offset of 1 moves a bin by.
    """
    from torchvision.ops import roi_align

    down, across = to_2tuple(output_size)
    maps = at_least_float32(x)
    rois = rois.detach().to(maps.dtype)
    if offset is None:
        return roi_align(maps, rois, (down, across), spatial_scale, sampling_ratio, True).to(
            x.dtype
        )
    starts, sides = rois[:, 1:3] * spatial_scale, (rois[:, 3:] - rois[:, 1:3]) * spatial_scale
    steps = sides / sides.new_tensor([across, down])
    moves = gamma * sides[:, None, None] * offset.permute(0, 2, 3, 1)
    corners = starts[:, None, None] + _grid(down, across, maps) * steps[:, None, None] + moves
    counts = torch.full_like(steps, sampling_ratio) if sampling_ratio > 0 else steps.ceil()

    # The boxes of one image that take as many samples are pooled together.
    groups, group_of = torch.cat([rois[:, :1], counts], 1).long().unique(dim=0, return_inverse=True)
    pooled = maps.new_zeros(len(rois), x.shape[1], down, across)
    for group, (image, columns, rows) in enumerate(groups.tolist()):
        if columns > 0 and rows > 0:
            chosen = group_of == group
            shares = (_grid(rows, columns, maps) + 0.5) / maps.new_tensor([columns, rows])
            within = shares.flatten(0, 1) * steps[chosen, None, None, None]
            samples = _sample(maps[image], corners[chosen][..., None, :] + within)
            pooled[chosen] = samples.mean(-1).transpose(0, 1)
    return pooled.to(x.dtype)


def _grid(rows: int, columns: int, like: Tensor) -> Tensor:
    """The x and y of each cell, as (rows, columns, 2)."""
    cells = torch.meshgrid(torch.arange(columns), torch.arange(rows), indexing="xy")
    return torch.stack(cells, dim=-1).to(like)


def _sample(x: Tensor, points: Tensor) -> Tensor:
    """Read a (C, H, W) map at (..., 2) points. As in RoIAlign, its edge extends by half a pixel."""
    size = points.new_tensor([x.shape[2], x.shape[1]])
    inside = ((points >= -0.5) & (points <= size + 0.5)).all(-1)
    grid = (2 * points / size - 1).reshape(1, 1, -1, 2)
    values = F.grid_sample(x[None], grid, padding_mode="border", align_corners=False)
    return values.view(len(x), *inside.shape) * inside
