"""A convolution, a loss and an argmax over upsampled maps, which never build those maps."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from .linear import linear
from .sparse_matmul import bilinear_matrix, sparse_matmul
from .winograd import conv3x3

# Logits held at once by the loss: a CPU wants them in its cache, a GPU wants few launches.
_CPU_BAND = 2**20
_GPU_BAND = 2**25
# Output channels at once on the CPU, where large temporaries cost page faults.
_CPU_FILTERS = 64


def resampled_argmax(logits: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """The (H, W) best classes of (h, w, C) logits resampled by (H, h) and (W, w) matrices."""
    labels = logits.new_empty(len(down), len(across), dtype=torch.long)
    step = _band_rows(logits, len(across) * logits.shape[2])
    with torch.autocast(logits.device.type, enabled=False):
        for rows, band in zip(down.split(step), labels.split(step), strict=True):
            narrow = sparse_matmul(rows, logits[None])[0]
            torch.argmax(sparse_matmul(across, narrow[:, :, None])[:, :, 0], dim=2, out=band)
    return labels


def _band_rows(logits: Tensor, per_row: int) -> int:
    return max(1, (_CPU_BAND if logits.device.type == "cpu" else _GPU_BAND) // per_row)


def pyramid_conv3x3(
    maps: Sequence[Tensor], weight: Tensor, bias: Tensor | None, align_corners: bool
) -> Tensor:
    """Convolve the concatenation of (N, h, w, C) maps, each upsampled to the size of the first.

    Upsampling is linear, so each of the nine taps mixes channels at the map's own resolution. One
    matrix per axis then upsamples the taps, moves them by their offsets and adds them up.
    """
    finest, *coarser = maps
    batch, height, width, own = finest.shape
    across = [_tap_matrix(x.shape[2], width, align_corners) for x in coarser]
    down = torch.cat([_tap_matrix(x.shape[1], height, align_corners) for x in coarser], dim=1)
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


def _tap_matrix(source: int, target: int, align_corners: bool) -> Tensor:
    """(target, source * 3): upsample, pad with zeros, and read at offsets -1, 0 and 1."""
    padded = F.pad(bilinear_matrix(source, target, align_corners), (0, 0, 1, 1))
    return padded.unfold(0, 3, 1).flatten(1)


def upsampled_cross_entropy(
    logits: Tensor, labels: Tensor, valid: Tensor, align_corners: bool
) -> tuple[Tensor, Tensor]:
    """The summed loss of (N, C, h, w) logits on (N, H, W) labels, and the count of correct pixels.

    Only the pixels where `valid` is true enter either. The arithmetic is in float32 at least.
    """
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    down, across = (
        bilinear_matrix(source, target, align_corners)
        for source, target in zip(logits.shape[2:], labels.shape[1:], strict=True)
    )
    with torch.autocast(logits.device.type, enabled=False):
        return _BandedCrossEntropy.apply(logits, labels * valid, valid, down, across)


class _BandedCrossEntropy(torch.autograd.Function):
    """Finds the gradient along with the loss, so that no band of logits outlives its turn."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, labels: Tensor, valid: Tensor, down: Tensor, across: Tensor
    ) -> tuple[Tensor, Tensor]:
        batch, classes, height, _ = logits.shape
        step = _band_rows(logits, batch * classes * len(across))
        reads = down != 0
        down, across = down.to(logits), across.to(logits)
        wide = (logits.transpose(1, 2).contiguous() @ across.T).view(batch, height, -1)
        wide_grad = torch.zeros_like(wide)
        losses, hits = [], []
        for top in range(0, len(down), step):
            rows = slice(top, top + step)
            read = reads[rows].any(0).nonzero()
            sources = slice(int(read[0]), int(read[-1]) + 1)
            blend = down[rows, sources].expand(batch, -1, -1)
            label, weight = labels[:, rows, None], valid[:, rows, None]
            band = blend.bmm(wide[:, sources]).unflatten(2, (classes, -1))
            band -= band.amax(2, keepdim=True)
            margin = band.gather(2, label)
            total = band.exp_().sum(2, keepdim=True)
            losses.append(((total.log() - margin) * weight).sum())
            hits.append(((margin == 0) & weight).sum())
            band.mul_(weight / total).scatter_add_(2, label, -weight.to(band.dtype))
            wide_grad[:, sources] += blend.mT.bmm(band.flatten(2))
        ctx.save_for_backward(wide_grad.unflatten(2, (classes, -1)) @ across)
        return torch.stack(losses).sum(), torch.stack(hits).sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.saved_tensors[0].transpose(1, 2) * grad, None, None, None, None
