"""Products with a sparse constant matrix along one axis of a channels-last tensor."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .modes import full_precision, is_capturing, is_recording, needs_plain_ops

_KEPT_MATRICES = 32


def sparse_matmul(matrix: Tensor, x: Tensor) -> Tensor:
    """Apply an (M, N) matrix, mostly zeros, to `x` of shape (A, N, B, C), giving (A, M, B, C)."""
    if x.device.type == "cpu":
        return _SparseMatmul.apply(matrix, x)
    return (matrix.to(x) @ x.flatten(2)).unflatten(2, x.shape[2:])


def per_device(build: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Keep the latest results of a function whose first argument is the device that it fills.

    No caller may write to one.
    """
    kept: dict[tuple[Any, ...], Tensor] = {}
    recorded: set[Tensor] = set()

    def make(device: torch.device, *sizes: Any) -> Tensor:
        # The first caller's modes must not shape what later ones get.
        with torch.inference_mode(False), full_precision(device):
            return build(device, *sizes)

    @wraps(build)
    def find(*key: Any) -> Tensor:
        if is_capturing() or needs_plain_ops():
            return make(*key)
        found = kept.pop(key, None)
        if is_recording(key[0]):
            if found is None:
                return make(*key)  # It has no values until a replay.
            recorded.add(found)  # The graph reads its memory after the cache has let it go.
        kept[key] = found = make(*key) if found is None else found
        for oldest in list(kept)[:-_KEPT_MATRICES]:
            kept.pop(oldest, None)
        return found

    return find


@per_device
def bilinear_matrix(device: torch.device, source: int, target: int, align_corners: bool) -> Tensor:
    """The (target, source) matrix of `F.interpolate` along one axis."""
    identity = torch.eye(source, device=device)[None]
    return F.interpolate(identity, target, mode="linear", align_corners=align_corners)[0].T


class _SparseMatmul(torch.autograd.Function):
    """An embedding bag is torch's fastest weighted sum of rows on the CPU."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, x: Tensor) -> Tensor:
        ctx.matrix = matrix
        outer, _, inner, channels = x.shape
        rows, starts, weights = _bags(matrix, outer, inner)
        table = x.detach().contiguous().view(-1, channels)
        sums = F.embedding_bag(
            rows, table, starts, mode="sum", per_sample_weights=weights.to(x.dtype)
        )
        return sums.view(outer, len(matrix), inner, channels)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, sparse_matmul(_transposed(ctx.matrix), grad)


@lru_cache(maxsize=16)
def _transposed(matrix: Tensor) -> Tensor:
    """The same object each time, for `_bags` to recognise."""
    return matrix.T


@lru_cache(maxsize=16)
def _bags(matrix: Tensor, outer: int, inner: int) -> tuple[Tensor, Tensor, Tensor]:
    """The rows to sum, where each sum starts, and the weights. Cached by the matrix's identity."""
    counts = matrix.count_nonzero(1)
    columns = matrix.abs().topk(int(counts.max())).indices
    weights = matrix.gather(1, columns)[:, None].expand(-1, inner, -1)
    used = weights != 0
    rows = (columns[:, None] * inner + torch.arange(inner)[:, None])[used]
    rows = torch.arange(outer)[:, None] * matrix.shape[1] * inner + rows
    counts = counts.repeat_interleave(inner).repeat(outer)
    return rows.flatten().int(), (counts.cumsum(0) - counts).int(), weights[used].repeat(outer)
