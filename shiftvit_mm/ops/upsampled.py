"""A convolution and an argmax over upsampled maps, which never build those maps."""

from collections.abc import Sequence
from functools import reduce
from operator import iadd
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .linear import linear
from .modes import full_precision
from .sparse_matmul import bilinear_matrix, per_device, sparse_matmul
from .winograd import conv3x3

# Logits held at once: a CPU wants them in its cache, a GPU wants few launches.
_CPU_BAND = 2**20
_GPU_BAND = 2**25
# Output channels at once on the CPU, where large temporaries cost page faults.
_CPU_FILTERS = 64


class Resampled(NamedTuple):
    """(h, w, C) logits, with the (H, h) and (W, w) matrices that take them to an image's size."""

    logits: Tensor
    down: Tensor
    across: Tensor

    def band(self, rows: slice) -> Tensor:
        narrow = sparse_matmul(self.down[rows], self.logits[None])[0]
        return sparse_matmul(self.across, narrow[:, :, None])[:, :, 0]


def resampled_argmax(views: Sequence[Resampled]) -> Tensor:
    """The (H, W) classes with the highest mean probability over these views of one image."""
    logits, down, across = views[0]
    labels = logits.new_empty(len(down), len(across), dtype=torch.long)
    step = max(1, (_CPU_BAND if logits.is_cpu else _GPU_BAND) // (len(across) * logits.shape[2]))
    with full_precision(logits.device):
        for top in range(0, len(down), step):
            rows = slice(top, top + step)
            bands = (view.band(rows) for view in views)
            scores = reduce(iadd, (band.softmax(2) for band in bands) if views[1:] else bands)
            torch.argmax(scores, dim=2, out=labels[rows])
    return labels


def pyramid_conv3x3(
    maps: Sequence[Tensor], weight: Tensor, bias: Tensor | None, align_corners: bool
) -> Tensor:
    """Convolve the concatenation of (N, h, w, C) maps, each upsampled to the size of the first.

    Upsampling is linear, so each of the nine taps mixes channels at the map's own resolution. One
    matrix per axis then upsamples the taps, moves them by their offsets and adds them up.
    """
    finest, *coarser = maps
    batch, height, width, own = finest.shape
    device = finest.device
    across = [_tap_matrix(device, (x.shape[2],), width, align_corners) for x in coarser]
    down = _tap_matrix(device, tuple(x.shape[1] for x in coarser), height, align_corners)
    finest_weight, coarser_weight = weight.split([own, weight.shape[1] - own], dim=1)
    sums = []
    for filters in coarser_weight.split(_CPU_FILTERS if finest.is_cpu else len(weight)):
        kernels = filters.split([x.shape[3] for x in coarser], dim=1)
        widened = []
        for x, kernel, matrix in zip(coarser, kernels, across, strict=True):
            taps = linear(x, kernel.permute(3, 2, 0, 1).flatten(0, 2))
            wide = sparse_matmul(matrix, taps.view(batch * x.shape[1], -1, 3, len(filters)))
            widened.append(wide.unflatten(0, (batch, -1)).transpose(2, 3))
        sums.append(sparse_matmul(down, torch.cat(widened, dim=1).flatten(1, 2)))
    return torch.cat(sums, dim=3).add_(conv3x3(finest, finest_weight, bias))


@per_device
def _tap_matrix(
    device: torch.device, sources: tuple[int, ...], target: int, align_corners: bool
) -> Tensor:
    """(target, sum(sources) * 3): upsample, pad with zeros, and read at offsets -1, 0 and 1."""
    upsample = torch.cat([bilinear_matrix(device, s, target, align_corners) for s in sources], 1)
    return F.pad(upsample, (0, 0, 1, 1)).unfold(0, 3, 1).flatten(1)
