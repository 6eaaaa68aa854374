"""The small cases on which ShiftViT's kernels are tried at their first use."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import maps
from ..block_types import BlockWeights, ShiftSettings
from . import operators
from .guard import assert_agree, guard

_SUBJECT = "ShiftViT's Triton kernels"
_SIZE = (2, 11, 13)  # Each image has several tiles, of which the last is part-filled.
_EPS = 1e-5


def plain_blocks(
    x: Tensor, blocks: Sequence[BlockWeights], keeps: Sequence[Tensor | None], s: ShiftSettings
) -> Tensor:
    """`operators.shift_blocks` in plain PyTorch."""
    for block, keep in zip(blocks, keeps, strict=True):
        x = maps.shift(x, s.group, s.pixels)
        hidden = F.gelu(F.linear(maps.image_norm(x, *block[:2], s.eps), *block[2:4]))
        branch = F.linear(hidden, *block[4:])
        x = x + (branch if keep is None else branch * keep.to(x))
    return x


@guard(_SUBJECT)
def blocks_work(
    device: torch.device, dtype: torch.dtype, channels: int, hidden: int, group: int
) -> None:
    """Two blocks, since the first hands its shift and its moments to the second."""
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(1))
    weights = BlockWeights(
        1 + draw(2, channels) / 4,
        draw(2, channels) / 4,
        draw(2, hidden, channels) / channels**0.5,
        draw(2, hidden) / 4,
        draw(2, channels, hidden) / hidden**0.5,
        draw(2, channels) / 4,
    )
    keeps = torch.tensor([[1.0, 1.0], [0.0, 1.5]], device=device).view(2, 2, 1, 1, 1).unbind()

    def run(function: Callable[..., Tensor], x: Tensor, *stacked: Tensor) -> Tensor:
        blocks = [BlockWeights(*block) for block in zip(*stacked, strict=True)]
        return function(x, blocks, keeps, ShiftSettings(group, 1, _EPS))

    inputs = {
        "the input": draw(*_SIZE, channels) + 1,
        **dict(zip(weights._fields, weights, strict=True)),
    }
    fused, plain = (partial(run, function) for function in (operators.shift_blocks, plain_blocks))
    assert_agree(fused, plain, inputs, device, dtype)


@guard(_SUBJECT)
def norm_works(device: torch.device, dtype: torch.dtype, channels: int) -> None:
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(1))
    inputs = {
        "the input": draw(*_SIZE, channels) + 1,
        "the norm's weight": draw(channels),
        "the norm's bias": draw(channels),
    }
    fused, plain = (partial(module.image_norm, eps=_EPS) for module in (operators, maps))
    assert_agree(fused, plain, inputs, device, dtype)
