"""GroupNorm with one group on contiguous (N, H, W, C) maps, a tile at a time."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..modes import needs_grad, refuse_double_backward
from . import memory

# torch's channels-last kernel subtracts raw moments. Past this mean, in standard deviations, the
# difference has lost digits.
_MAX_SAFE_MEAN = 0.5


class Tile(NamedTuple):
    """Some whole images, or a band of one image. `pixels` counts through the whole batch."""

    images: slice
    pixels: slice
    normed: Tensor
    mean: Tensor
    inverse_std: Tensor


def upcast(tensor: Tensor) -> Tensor:
    return (tensor.float() if tensor.dtype.itemsize < 4 else tensor).contiguous()


def normed_tiles(x: Tensor, weight: Tensor, bias: Tensor, eps: float, width: int) -> Iterator[Tile]:
    """Yield tiles small enough for `width` values a pixel. The caller may overwrite past ones."""
    count, height, columns, channels = x.shape
    area = height * columns
    weight, bias = upcast(weight), upcast(bias)
    pixel_bytes = width * x.dtype.itemsize
    if area * pixel_bytes <= memory.TILE_BYTES:
        for images in memory.spans(count, area * pixel_bytes):
            normed, mean, inverse_std = _norm_whole_images(x[images], weight, bias, eps)
            pixels = slice(images.start * area, images.stop * area)
            yield Tile(images, pixels, normed.reshape(-1, channels), mean, inverse_std)
        return
    for index, image in enumerate(x):
        mean, variance = _moments(image)
        means, variances = mean.repeat(channels), variance.repeat(channels)
        inverse_std = torch.rsqrt(variance + eps)
        rows = image.view(area, channels)
        for band in memory.spans(area, pixel_bytes):
            normed = torch.native_batch_norm(
                rows[band], weight, bias, means, variances, False, 0.0, eps
            )[0]
            pixels = slice(index * area + band.start, index * area + band.stop)
            yield Tile(slice(index, index + 1), pixels, normed, mean, inverse_std)


def _norm_whole_images(
    x: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    def group_norm(maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        count, height, columns, channels = maps.shape
        return torch.native_group_norm(
            _as_nchw(maps), weight, bias, count, channels, height * columns, 1, eps
        )

    normed, mean, inverse_std = group_norm(x)
    if _is_off_centre(mean, inverse_std):
        normed, remainder, inverse_std = group_norm(x - mean.view(-1, 1, 1, 1))
        normed, mean = normed.to(x.dtype), mean + remainder
    return normed.permute(0, 2, 3, 1), mean, inverse_std


def _is_off_centre(mean: Tensor, inverse_std: Tensor) -> bool:
    return torch.linalg.vector_norm(mean * inverse_std, math.inf).item() > _MAX_SAFE_MEAN


def _as_nchw(x: Tensor) -> Tensor:
    # The kernels read the layout off the strides, which are arbitrary for sides of one pixel.
    return x.view(-1).view(x.shape).permute(0, 3, 1, 2)


def _moments(image: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and variance, from short sums that keep their digits at any size."""
    rows = image.flatten(1)
    mean = upcast(rows.sum(1)).sum() / rows.numel()
    variance = upcast(torch.linalg.vector_norm(rows, dim=1)).square().sum() / rows.numel() - mean**2
    if mean**2 > variance * _MAX_SAFE_MEAN**2:
        variance, mean = torch.var_mean(upcast(rows), correction=0)
    return mean, variance


def norm_backward(
    grad: Tensor, x: Tensor, weight: Tensor, mean: Tensor, inverse_std: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the input, the weight and the bias."""
    count, height, columns, channels = x.shape
    if _is_off_centre(mean, inverse_std):
        grad, x, mean = upcast(grad), x - mean.view(-1, 1, 1, 1), torch.zeros_like(mean)
    grad_x, grad_weight, grad_bias = torch.ops.aten.native_group_norm_backward.default(
        _as_nchw(grad),
        _as_nchw(x),
        mean,
        inverse_std,
        upcast(weight),
        count,
        channels,
        height * columns,
        1,
        [True, True, True],
    )
    return grad_x.permute(0, 2, 3, 1), grad_weight, grad_bias


def empty_statistics(x: Tensor, *leading: int) -> Tensor:
    """Room for each image's mean and inverse standard deviation."""
    dtype = torch.promote_types(x.dtype, torch.float32)
    return x.new_empty(*leading, 2, x.shape[0], 1, dtype=dtype)


def record_statistics(statistics: Tensor, tile: Tile) -> None:
    statistics[0, tile.images], statistics[1, tile.images] = tile.mean, tile.inverse_std


def image_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    x = x.contiguous()
    if needs_grad(x, weight, bias):
        return _Training.apply(x, weight, bias, eps)
    return _normalise(x, weight, bias, eps)


def _normalise(
    x: Tensor, weight: Tensor, bias: Tensor, eps: float, statistics: Tensor | None = None
) -> Tensor:
    out = memory.empty(x.shape, x.dtype)
    for tile in normed_tiles(x, weight, bias, eps, x.shape[3]):
        out.view(-1, x.shape[3])[tile.pixels] = tile.normed
        if statistics is not None:
            record_statistics(statistics, tile)
    return out


class _Training(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        statistics = empty_statistics(x)
        ctx.save_for_backward(x, weight, statistics)
        return _normalise(x, weight, bias, eps, statistics)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        refuse_double_backward()
        x, weight, statistics = ctx.saved_tensors
        return *norm_backward(grad.contiguous(), x, weight, *statistics), None
