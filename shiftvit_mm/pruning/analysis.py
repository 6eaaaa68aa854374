"""What each block carries: the entropy of its two layers, and its output's frequency spectrum."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..models.removable_attention import attention_blocks
from ..models.vit import VisionTransformer, VitBlock
from .entropy import RunningEntropy

FREQUENCIES = [step / 14 for step in range(8)]  # Cycles per token: the rings of a 14x14 map.


@dataclass(frozen=True)
class BlockProfile:
    """`spectrum` is the mean amplitude at each of `FREQUENCIES`; None marks what does not exist."""

    attention_entropy: float | None
    mlp_entropy: float
    spectrum: list[float | None]


class RunningSpectrum:
    """The mean amplitude by radius of the 2-D FFT of channels-last maps, of any mix of sizes."""

    def __init__(self) -> None:
        self._sums = torch.zeros(len(FREQUENCIES), dtype=torch.float64)
        self._counts = torch.zeros_like(self._sums)

    def update(self, maps: Tensor) -> None:
        amplitude = torch.fft.fft2(maps.float(), dim=(1, 2), norm="forward").abs().mean(3).sum(0)
        rows, columns = (torch.fft.fftfreq(side) for side in amplitude.shape)
        rings = (torch.hypot(rows[:, None], columns) / FREQUENCIES[1]).round().long()
        inside = rings < len(FREQUENCIES)
        self._sums.index_add_(0, rings[inside], amplitude.cpu()[inside].double())
        self._counts += len(maps) * torch.bincount(rings[inside], minlength=len(FREQUENCIES))

    @property
    def value(self) -> list[float | None]:
        rings = zip(self._sums.tolist(), self._counts.tolist(), strict=True)
        return [total / count if count else None for total, count in rings]


@torch.no_grad()
def profile_blocks(backbone: nn.Module, batches: Iterable[Tensor]) -> list[BlockProfile]:
    """Entropies are of each layer's own output, before its shortcut, pooled over the patches."""
    blocks = list(attention_blocks(backbone).values())
    streams = [(RunningEntropy(), RunningEntropy(), RunningSpectrum()) for _ in blocks]
    grid: list[int] = []

    def observe(stream: RunningEntropy | RunningSpectrum, _: Any, __: Any, output: Any) -> None:
        maps = output[0] if isinstance(output, tuple) else output
        if isinstance(backbone, VisionTransformer):
            maps = maps[:, 1:].unflatten(1, grid)
        stream.update(maps.movedim(-1, 1) if isinstance(stream, RunningEntropy) else maps)

    with ExitStack() as undo:
        for block, (attention, mlp, spectrum) in zip(blocks, streams, strict=True):
            for part, stream in (block.attn, attention), (block.mlp, mlp), (block, spectrum):
                undo.enter_context(part.register_forward_hook(partial(observe, stream)))
            if isinstance(block, VitBlock):
                undo.callback(setattr, block, "class_token_only", block.class_token_only)
                block.class_token_only = False
        for images in batches:
            if isinstance(backbone, VisionTransformer):
                grid[:] = [-(-side // backbone.patch_size) for side in images.shape[2:]]
            backbone(images)
    return [
        BlockProfile(None if block.is_removed else attention.value, mlp.value, spectrum.value)
        for block, (attention, mlp, spectrum) in zip(blocks, streams, strict=True)
    ]
