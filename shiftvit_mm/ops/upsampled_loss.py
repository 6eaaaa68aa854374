"""Cross-entropy over upsampled logits, which are never built.

Both paths find the gradient along with the loss, so that no logit outlives its turn.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .kernels.guard import guard
from .kernels.support import allows_kernels
from .modes import full_precision
from .sparse_matmul import bilinear_matrix, per_device

# Logits held at once. A CPU wants them in its cache, and a GPU no more launches for a larger batch.
_CPU_BAND = 2**20
_GPU_BAND_PER_IMAGE = 2**23
_MOST_KERNEL_CLASSES = 512  # More would not fit in registers.

# The summed loss, the count of correct pixels, and the (N, C, h, w) gradient of that loss.
Found = tuple[Tensor, Tensor, Tensor]


def upsampled_cross_entropy(
    logits: Tensor, labels: Tensor, valid: Tensor, align_corners: bool
) -> tuple[Tensor, Tensor]:
    """The summed loss of (N, C, h, w) logits on (N, H, W) labels, and the count of correct pixels.

    Only the pixels where `valid` is true enter either. The arithmetic is in float32 at least.
    """
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    classes = logits.shape[1]
    is_fused = (
        not torch.compiler.is_compiling()
        and allows_kernels(logits)
        and logits.dtype == torch.float32
        and classes <= _MOST_KERNEL_CLASSES
        and kernel_works(logits.device, classes)
    )
    path = in_kernel if is_fused else in_bands
    with full_precision(logits.device):
        return _WithGradient.apply(logits, lambda: path(logits, labels, valid, align_corners))


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, find: Callable[[], Found]) -> tuple[Tensor, Tensor]:
        loss, hits, grad = find()
        ctx.save_for_backward(grad)
        return loss, hits

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0] * grad, None


def in_bands(logits: Tensor, labels: Tensor, valid: Tensor, align_corners: bool) -> Found:
    """Plain PyTorch, on a band of rows at a time."""
    batch, classes, height, _ = logits.shape
    down, across = (
        bilinear_matrix(logits.device, source, target, align_corners).to(logits.dtype)
        for source, target in zip(logits.shape[2:], labels.shape[1:], strict=True)
    )
    budget = _CPU_BAND // batch if logits.is_cpu else _GPU_BAND_PER_IMAGE
    step = max(1, budget // (classes * len(across)))
    wide = (logits.transpose(1, 2).contiguous() @ across.T).view(batch, height, -1)
    wide_grad, labels = torch.zeros_like(wide), labels * valid
    losses, hits = [], []
    for rows, sources in _bands(height, len(down), align_corners, step):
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
    grad = wide_grad.unflatten(2, (classes, -1)) @ across
    return torch.stack(losses).sum(), torch.stack(hits).sum(), grad.transpose(1, 2)


@lru_cache(maxsize=16)
def _bands(source: int, target: int, align_corners: bool, step: int) -> list[tuple[slice, slice]]:
    """Each band's rows, and the rows of the source that it reads."""
    reads = bilinear_matrix(torch.device("cpu"), source, target, align_corners) != 0
    bands = [slice(top, top + step) for top in range(0, target, step)]
    spans = [reads[rows].any(0).nonzero().flatten().tolist() for rows in bands]
    return [(rows, slice(read[0], read[-1] + 1)) for rows, read in zip(bands, spans, strict=True)]


def in_kernel(logits: Tensor, labels: Tensor, valid: Tensor, align_corners: bool) -> Found:
    from .kernels.cross_entropy import cross_entropy

    device = logits.device
    down, across = (
        (source, target, align_corners)
        for source, target in zip(logits.shape[2:], labels.shape[1:], strict=True)
    )
    loss, hits, wide_grad = cross_entropy(
        logits.permute(0, 2, 3, 1).contiguous(),
        torch.where(valid, labels.long(), -1).contiguous(),
        (_starts(device, *down), _shares(device, *down)),
        (_first_sources(device, *across), _shares(device, *across)),
    )
    # `matmul` would copy the large operand, to fold its batch into one product.
    narrow = bilinear_matrix(device, *across).T.expand(wide_grad.shape[:2].numel(), -1, -1)
    grad = narrow.bmm(wide_grad.flatten(0, 1)).unflatten(0, wide_grad.shape[:2])
    return loss, hits, grad.permute(0, 3, 1, 2)


@per_device
def _first_sources(device: torch.device, *axis: Any) -> Tensor:
    """For each target, the first of the two sources that it blends."""
    return (bilinear_matrix(device, *axis) != 0).int().argmax(1).int()


@per_device
def _shares(device: torch.device, *axis: Any) -> Tensor:
    """For each target, the share of the second."""
    firsts = _first_sources(device, *axis).long()[:, None]
    return 1 - bilinear_matrix(device, *axis).gather(1, firsts).flatten()


@per_device
def _starts(device: torch.device, *axis: Any) -> Tensor:
    """For each source and for one past the last, how many targets begin at an earlier one."""
    sources = torch.arange(axis[0] + 1, device=device)[:, None]
    return (_first_sources(device, *axis) < sources).sum(1, dtype=torch.int32)


@guard("The Triton kernel of the segmentation loss")
def kernel_works(device: torch.device, classes: int) -> None:
    """Odd sizes, some ignored pixels, and half of the others labelled as they are predicted."""
    generator = torch.Generator().manual_seed(0)
    logits = 3 * torch.randn(2, classes, 3, 2, generator=generator)
    labels = torch.randint(classes, (2, 7, 5), generator=generator)
    labels[0] = torch.nn.functional.interpolate(logits, (7, 5), mode="bilinear")[0].argmax(0)
    valid = torch.rand(labels.shape, generator=generator) < 0.8
    found = in_kernel(logits.to(device), labels.to(device), valid.to(device), False)
    expected = in_bands(logits.double(), labels, valid, False)
    for name, ours, exact in zip(("loss", "count", "gradient"), found, expected, strict=True):
        if not (error := (ours.cpu() - exact).double().norm()) <= 1e-4 * exact.double().norm():
            raise ArithmeticError(f"the {name} is off by {error:.2g}")
