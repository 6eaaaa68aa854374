"""Plain operations on channels-last maps of shape (N, H, W, C)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .modes import is_capturing


def round_up(size: int, multiple: int) -> int:
    return (size + multiple - 1) // multiple * multiple


def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """Add zeros at the bottom and on the right."""
    bottom, right = (round_up(size, multiple) - size for size in x.shape[1:3])
    if is_capturing() or bottom or right:
        return F.pad(x, (0, 0, 0, right, 0, bottom))
    return x


def shift(x: Tensor, group: int, pixels: int) -> Tensor:
    """Move four groups of channels left, right, up and down. Zeros fill the border."""
    if not pixels:
        return x
    left, right, up, down, rest = x.split([group] * 4 + [x.shape[-1] - 4 * group], dim=-1)
    moved = (
        F.pad(left, (0, 0, 0, pixels))[:, :, pixels:],
        F.pad(right, (0, 0, pixels, 0))[:, :, :-pixels],
        F.pad(up, (0, 0, 0, 0, 0, pixels))[:, pixels:],
        F.pad(down, (0, 0, 0, 0, pixels, 0))[:, :-pixels],
    )
    return torch.cat([*moved, rest], dim=-1)


def image_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """GroupNorm with one group.

    torch's own channels-last kernel subtracts raw moments on the CPU, and gives each image to a
    single thread block on a GPU.
    """
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    centred = wide - _image_mean(wide)
    scale = weight * torch.rsqrt(_image_mean(centred * centred) + eps)
    return torch.addcmul(bias, centred, scale).to(x.dtype)


def _image_mean(x: Tensor) -> Tensor:
    # Row by row, since ONNX Runtime loses digits in one long sum.
    return x.mean((2, 3), keepdim=True).mean(1, keepdim=True)
