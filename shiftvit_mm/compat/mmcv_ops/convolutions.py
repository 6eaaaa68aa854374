"""Deformable and masked convolutions. The arguments are in the order of mmcv's functions."""

import math

import torch.nn.functional as F
from mmengine.utils import to_2tuple
from torch import Tensor

from .precision import at_least_float32

_Size = int | tuple[int, int]


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    *_: int,
) -> Tensor:
    """A convolution whose taps move, at each pixel, by their own offsets (DCN v1).

    Args:
        x: (N, C, H, W) maps. The result has their type.
        offset: (N, deform groups * taps * 2, H', W'): each tap's move in y, then in x.
        weight: As in `F.conv2d`.
        stride: As in `F.conv2d`.
        padding: As in `F.conv2d`.
        dilation: As in `F.conv2d`.
        *_: mmcv's counts of groups, which the shapes give, and its kernel's options.
    """
    return _convolve(x, offset, None, weight, None, stride, padding, dilation)


def modulated_deform_conv2d(
    x: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    *_: int,
) -> Tensor:
    """A deformable convolution that also scales each tap (DCN v2).

    Args:
        x: (N, C, H, W) maps. The result has their type.
        offset: As in `deform_conv2d`.
        mask: (N, deform groups * taps, H', W'): each tap's factor.
        weight: As in `F.conv2d`.
        bias: As in `F.conv2d`.
        stride: As in `F.conv2d`.
        padding: As in `F.conv2d`.
        dilation: As in `F.conv2d`.
        *_: mmcv's counts of groups, which the shapes give.
    """
    axes = zip(
        x.shape[2:], weight.shape[2:], *map(to_2tuple, (stride, padding, dilation)), strict=True
    )
    size = [(n + 2 * pad - gap * (taps - 1) - 1) // step + 1 for n, taps, step, pad, gap in axes]
    # DyHead passes the offsets of a larger level. mmcv's kernel, which its weights were trained
    # with, then reads the start of each image's values as if they had the output's shape.
    offset, mask = (
        maps.flatten(1)[:, : maps.shape[1] * math.prod(size)].unflatten(1, (maps.shape[1], *size))
        for maps in (offset, mask)
    )
    return _convolve(x, offset, mask, weight, bias, stride, padding, dilation)


def masked_conv2d(
    x: Tensor, mask: Tensor, weight: Tensor, bias: Tensor, padding: _Size = 0, stride: _Size = 1
) -> Tensor:
    """A convolution whose result is zero outside a mask.

    Args:
        x: (1, C, H, W) maps.
        mask: (1, H, W), positive where the result is wanted.
        weight: As in `F.conv2d`.
        bias: As in `F.conv2d`.
        padding: As in `F.conv2d`.
        stride: As in `F.conv2d`.
    """
    return F.conv2d(x, weight, bias, stride, padding) * (mask > 0)


def _convolve(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    *geometry: _Size,
) -> Tensor:
    from torchvision import ops

    # torchvision reads out of bounds at a NaN offset. The NaN goes on to the loss instead.
    diverged = 0 * offset.detach().amax(1, keepdim=True)
    # In 16 bits, the positions of the taps would be rounded to whole pixels.
    *tensors, factors = (
        None if tensor is None else at_least_float32(tensor)
        for tensor in (x, offset.nan_to_num(0, 0, 0), weight, bias, mask)
    )
    return (ops.deform_conv2d(*tensors, *geometry, mask=factors) + diverged).to(x.dtype)
