"""RoIAlign over all levels of a pyramid of channels-last maps."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..dispatch import takes_kernel
from ..kernels import support
from ..kernels.guard import assert_agree, guard
from ..modes import refuse_double_backward
from .plain_roi_align import plain_roi_align
from .random_boxes import random_boxes

# In float32 the error is that of the samples' coordinates, which either path rounds its own way.
_FLOAT32_ERROR = 3e-5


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
    x = maps[0]
    fits = x.dtype in (*support.DTYPES, torch.float32) and all(m.dtype == x.dtype for m in maps)
    constants = x.dtype, len(maps), int(x.shape[3]), *bins
    pool = (
        roi_align_op if fits and takes_kernel(roi_align_works, x, *constants) else plain_roi_align
    )
    return pool(list(maps), rois.detach(), levels, list(scales), list(bins))


@torch.library.custom_op("shiftvit_mm::roi_align", mutates_args=())
def roi_align_op(
    maps: list[Tensor], rois: Tensor, levels: Tensor, scales: list[float], bins: list[int]
) -> Tensor:
    """`roi_align` by the Triton kernels."""
    from ..kernels import roi_align

    with torch.cuda.device_of(rois):
        return roi_align.roi_align(maps, rois.float(), levels, scales, bins)


@torch.library.custom_op("shiftvit_mm::roi_align_backward", mutates_args=())
def _backward_op(
    grad: Tensor, rois: Tensor, levels: Tensor, scales: list[float], sizes: list[int]
) -> list[Tensor]:
    """`sizes` holds each map's N, H and W in turn."""
    from ..kernels import roi_align

    grads = _empty_grads(grad, sizes)
    with torch.cuda.device_of(rois):
        roi_align.roi_align_backward(grad, rois.float(), levels, scales, grads)
    return grads


@roi_align_op.register_fake
def _pooled_shape(maps: list[Tensor], rois: Tensor, *rest: Any) -> Tensor:
    return maps[0].new_empty((rois.shape[0], *rest[-1], maps[0].shape[3]))


@_backward_op.register_fake
def _empty_grads(grad: Tensor, *rest: Any) -> list[Tensor]:
    sizes = rest[-1]
    return [grad.new_empty((*sizes[i : i + 3], grad.shape[3])) for i in range(0, len(sizes), 3)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    maps, rois, levels, ctx.scales, _ = inputs
    ctx.sizes = [size for x in maps for size in x.shape[:3]]
    ctx.save_for_backward(rois, levels)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    refuse_double_backward()
    return _backward_op(grad, *ctx.saved_tensors, ctx.scales, ctx.sizes), None, None, None, None


roi_align_op.register_autograd(_backward, setup_context=_save)


@guard("The Triton kernels of RoIAlign")
def roi_align_works(
    device: torch.device, dtype: torch.dtype, depth: int, channels: int, *bins: int
) -> None:
    # Each loop of the kernels goes round again. Triton's interpreter would take minutes for that.
    count, height, width = (2, 5, 7) if device.type == "cpu" else (250, 19, 27)
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(1))
    maps = {f"map {i}": draw(2, height, width - i, channels) for i in range(depth)}
    row = torch.arange(count * (depth + 1))
    rois = torch.cat([row[:, None] % 3 // 2, random_boxes((len(row),), 4.1 * width, 2)], 1)
    rois[::count, 1:] = torch.tensor([1.3, -2.2, 3.9 * width, 3.7 * height])
    rest = rois.to(device), (row // count - 1).to(device), [1 / (4 + i) for i in range(depth)]
    assert_agree(
        lambda *maps: roi_align_op(list(maps), *rest, list(bins)),
        lambda *maps: plain_roi_align(list(maps), *rest, list(bins)),
        *(maps, device, dtype, _FLOAT32_ERROR),
    )
