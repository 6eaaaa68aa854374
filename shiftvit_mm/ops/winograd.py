"""The 3x3 convolution of stride and padding 1, with a quarter of the multiplications on the CPU.

Winograd's F(4x4, 3x3) computes a 4x4 tile of outputs from the 6x6 patch around it: evaluate patch
and kernel as polynomials at 36 points, mix channels at each point, and interpolate. Tiles go
through in chunks that stay in the cache. All maps here are (N, H, W, C).
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from .cpu import matmul, memory
from .modes import compute_dtype, is_eager_cpu
from .sparse_matmul import sparse_matmul

_TILE = 4
_PATCH = _TILE + 2
_POINTS = _PATCH**2
# Mixing channels at every point is one 1x1 convolution: its padding, stride, dilation and groups.
_GEOMETRY = ([0, 0], [1, 1], [1, 1], _POINTS)
_CHUNK_VALUES = 2**21
# Below this the transforms cost more than they save.
_MIN_CHANNELS = 128


def _evaluation(terms: int) -> Tensor:
    """Evaluates a polynomial at five points, which round less than 0, 1, 2, and at infinity."""
    points = torch.tensor([0, 0.625, -0.625, 1.5, -1.5], dtype=torch.float64)
    return torch.cat([points[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])


def _on_both_axes(matrix: Tensor) -> Tensor:
    matrix = matrix.contiguous()
    return F.hardshrink(torch.kron(matrix, matrix), 1e-9).float()


_FROM_PATCH = _on_both_axes(_evaluation(_PATCH).inverse().T)
_FROM_KERNEL = _on_both_axes(_evaluation(3))
_FROM_TILE = _on_both_axes(_evaluation(_TILE))
_TO_TILE = _FROM_TILE.T


def conv3x3(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.conv2d(x, weight, bias, padding=1)` on channels-last maps, by the faster algorithm."""
    if _is_faster(x, weight):
        return _Winograd.apply(x, weight, bias)
    return F.conv2d(x.permute(0, 3, 1, 2), weight, bias, padding=1).permute(0, 2, 3, 1)


def _is_faster(x: Tensor, weight: Tensor) -> bool:
    return (
        is_eager_cpu(x)
        and x.dtype == compute_dtype(weight) == torch.float32
        and x.dtype in matmul.onednn_dtypes()
        and min(weight.shape[:2]) >= _MIN_CHANNELS
        # The kernels' own transform is repaid from about one tile per channel.
        and x.shape[:3].numel() >= max(weight.shape[:2]) * _TILE**2
    )


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x = x.contiguous()
        ctx.save_for_backward(x, weight)
        return _convolve(x, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad = grad.contiguous()
        for_x, for_weight, for_bias = ctx.needs_input_grad
        with torch.autocast("cpu", enabled=False):
            return (
                _convolve(grad, weight.flip(2, 3).transpose(0, 1), None) if for_x else None,
                _weight_gradient(x, grad) if for_weight else None,
                grad.sum((0, 1, 2)) if for_bias else None,
            )


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    out = memory.empty((*x.shape[:3], len(weight)), x.dtype)
    out_rows = out.view(-1, len(weight))
    at_points = (_FROM_KERNEL @ weight.reshape(-1, 9).T).view(-1, x.shape[3], 1, 1)

    @cache
    def packed(tiles: int) -> Tensor:
        """oneDNN's layout depends on the tiles, and changing it costs ten times the product."""
        shape = [1, _POINTS * x.shape[3], tiles, 1]
        return torch.ops.mkldnn._reorder_convolution_weight(at_points, *_GEOMETRY, shape)

    done = 0
    for patch_pixels, tile_pixels in _chunks(x):
        raster_order = _raster_order(tile_pixels.flatten(), done)
        band = out_rows[done : done + len(raster_order)]
        outputs = _tile_outputs(x, patch_pixels, packed(len(patch_pixels)))
        torch.index_select(outputs, 0, raster_order, out=band)
        if bias is not None:
            band += bias
        done += len(band)
    return out


def _tile_outputs(x: Tensor, patch_pixels: Tensor, kernels: Tensor) -> Tensor:
    """A row per pixel, tile by tile. Each temporary is dropped as soon as the next exists."""
    tiles = len(patch_pixels)
    values = sparse_matmul(_FROM_PATCH, _gather(x, patch_pixels)[:, :, None])
    values = values.view(1, tiles, 1, -1).permute(0, 3, 1, 2)
    values = torch.ops.mkldnn._convolution_pointwise(
        values, kernels, None, *_GEOMETRY, "none", [], ""
    )
    values = values.permute(0, 2, 3, 1).reshape(tiles, _POINTS, 1, -1)
    return sparse_matmul(_TO_TILE, values).flatten(0, 2)


def _weight_gradient(x: Tensor, grad: Tensor) -> Tensor:
    total = x.new_zeros(_POINTS, grad.shape[3], x.shape[3])
    for patch_pixels, tile_pixels in _chunks(x):
        values = sparse_matmul(_FROM_PATCH, _gather(x, patch_pixels.T)[None])[0]
        grads = sparse_matmul(_FROM_TILE, _gather(grad, tile_pixels.T)[None])[0]
        for point in range(_POINTS):
            total[point] += matmul.linear(grads[point].T, values[point].T)
    return (total.flatten(1).T @ _FROM_KERNEL).view(*total.shape[1:], 3, 3)


def _chunks(x: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Whole rows of tiles, as their patches' pixel numbers and their own. -1 is padding."""
    batch, height, width, _ = x.shape
    pixels = torch.arange(batch * height * width).view(batch, height, width)
    padded = F.pad(pixels, (1, 1 + -width % _TILE, 1, 1 + -height % _TILE), value=-1)
    patches = padded.unfold(1, _PATCH, _TILE).unfold(2, _PATCH, _TILE).flatten(0, 1)
    count = -(-patches.shape[:2].numel() // _chunk_tiles(x))
    for chunk in patches.chunk(count):
        yield chunk.reshape(-1, _POINTS), chunk[..., 1:-1, 1:-1].reshape(-1, _TILE**2)


def _chunk_tiles(x: Tensor) -> int:
    return max(1, _CHUNK_VALUES // (_POINTS * x.shape[3]))


def _gather(x: Tensor, pixels: Tensor) -> Tensor:
    flat = pixels.flatten()
    rows = x.view(-1, x.shape[3]).index_select(0, flat.clamp(min=0))
    return rows.index_fill_(0, (flat < 0).nonzero()[:, 0], 0).view(*pixels.shape, -1)


def _raster_order(pixels: Tensor, first: int) -> Tensor:
    """Where pixels `first`, `first + 1`, ... stand in `pixels`."""
    places = (pixels >= 0).nonzero()[:, 0]
    return torch.empty_like(places).scatter_(0, pixels[places] - first, places)
