"""A naive ShiftViT, against which the fast path is measured.

NCHW maps, 1x1 convolutions, `nn.GroupNorm(1, C)` and a zero-filled copy per shift.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _Block(nn.Module):
    def __init__(self, channels: int, mlp_ratio: int, shift_div: int) -> None:
        super().__init__()
        self.group = channels // shift_div
        self.branch = nn.Sequential(
            nn.GroupNorm(1, channels),
            nn.Conv2d(channels, channels * mlp_ratio, 1),
            nn.GELU(),
            nn.Conv2d(channels * mlp_ratio, channels, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        left, right, up, down = (slice(i * self.group, (i + 1) * self.group) for i in range(4))
        shifted = torch.zeros_like(x)
        shifted[:, left, :, :-1] = x[:, left, :, 1:]
        shifted[:, right, :, 1:] = x[:, right, :, :-1]
        shifted[:, up, :-1] = x[:, up, 1:]
        shifted[:, down, 1:] = x[:, down, :-1]
        shifted[:, down.stop :] = x[:, down.stop :]
        return shifted + self.branch(shifted)


class _Strided(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        bottom, right = (-size % self.stride[0] for size in x.shape[2:])
        return super().forward(F.pad(x, (0, right, 0, bottom)) if bottom or right else x)


class BaselineShiftViT(nn.Sequential):
    """Its parameters come in the same order as `ShiftViT`'s."""

    def __init__(
        self, embed_dims: int, depths: Sequence[int], mlp_ratio: int, shift_div: int
    ) -> None:
        super().__init__(_Strided(3, embed_dims, 4, stride=4), nn.GroupNorm(1, embed_dims))
        for stage, depth in enumerate(depths):
            width = embed_dims * 2**stage
            self.extend(_Block(width, mlp_ratio, shift_div) for _ in range(depth))
            self.append(nn.GroupNorm(1, width))
            if stage < len(depths) - 1:
                self.append(_Strided(width, 2 * width, 2, stride=2, bias=False))
