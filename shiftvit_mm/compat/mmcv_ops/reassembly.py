"""CARAFE and PSAMask. The arguments are in the order of mmcv's functions."""

from itertools import product

import torch
import torch.nn.functional as F
from mmengine.utils import to_2tuple
from torch import Tensor

from .precision import at_least_float32

_COLLECT = 0


def carafe(x: Tensor, masks: Tensor, kernel_size: int, groups: int, scale: int) -> Tensor:
    """Upsample, with each new pixel its own weighted sum of the neighbours of its source.

    Args:
        x: (N, C, H, W) maps.
        masks: (N, groups * kernel_size ** 2, H * scale, W * scale) weights.
        kernel_size: The odd side of the neighbourhood.
        groups: The groups of channels, each with weights of its own.
        scale: The factor of upsampling.
    """
    count, channels, height, width = x.shape
    padded = F.pad(at_least_float32(x), [kernel_size // 2] * 4)
    padded = padded.unflatten(1, (groups, channels // groups))
    weights = masks.reshape(count, groups, 1, kernel_size**2, height, scale, width, scale)
    # Tap by tap, since unfolding would hold kernel_size ** 2 copies of the maps.
    taps = zip(product(range(kernel_size), repeat=2), weights.unbind(3), strict=True)
    total = padded.new_zeros(())
    for (top, left), weight in taps:
        total = total + padded[..., top : top + height, None, left : left + width, None] * weight
    return total.reshape(count, channels, height * scale, width * scale).to(x.dtype)


def psa_mask(x: Tensor, psa_type: int, mask_size: int | tuple[int, int]) -> Tensor:
    """Turn each pixel's attention over a window around it into (N, H * W, H, W) over the map.

    Args:
        x: (N, pixels of the window, H, W) attention.
        psa_type: 0 to collect, where the channel is the pixel attended to, or 1 to distribute,
            where the channel is the attending pixel.
        mask_size: The window's height and width.
    """
    height, width = x.shape[2:]
    mask_height, mask_width = to_2tuple(mask_size)
    pixels = torch.arange(height * width, device=x.device)
    rows, columns = pixels // width, pixels % width
    # Where the pixel of each row lies in the window of the pixel of each column.
    row = rows[:, None] - rows + (mask_height - 1) // 2
    column = columns[:, None] - columns + (mask_width - 1) // 2
    inside = (row >= 0) & (row < mask_height) & (column >= 0) & (column < mask_width)
    channels = ((row * mask_width + column) * inside).expand(len(x), -1, -1)
    pairs = x.flatten(2).gather(1, channels) * inside
    return (pairs if psa_type == _COLLECT else pairs.mT.contiguous()).unflatten(2, (height, width))
