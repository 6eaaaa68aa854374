"""Attention among all of an image's tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .cpu import matmul, memory
from .modes import is_eager_cpu, needs_grad


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """(N, heads, tokens, C) to (N, queries, heads * C). `bias` (N, 1, 1, keys) joins the logits."""
    if _bmm_is_faster(query, key):
        return _attend_in_tiles(query, key, value, bias)
    return F.scaled_dot_product_attention(query, key, value, bias).transpose(1, 2).flatten(2)


def _bmm_is_faster(query: Tensor, key: Tensor) -> bool:
    """The CPU's fused attention is no faster in bf16 than in fp32, but holds no logits."""
    return (
        is_eager_cpu(query)
        and query.dtype == torch.bfloat16
        and query.dtype in matmul.onednn_dtypes()
        and not needs_grad(query, key)
        and _logit_bytes(query, key) <= memory.TILE_BYTES
    )


def _attend_in_tiles(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    count, heads, length, channels = query.shape
    out = query.new_empty(count, length, heads, channels)
    # The logits and their softmax exist side by side.
    for span in memory.spans(count, 2 * _logit_bytes(query, key)):
        queries, keys, values = (part[span].flatten(0, 1) for part in (query, key, value))
        # One operator, so that the logits are rounded once.
        start = query.new_empty(()) if bias is None else bias[span, 0].repeat_interleave(heads, 0)
        logits = torch.baddbmm(start, queries, keys.mT, beta=bias is not None, alpha=channels**-0.5)
        out[span] = (logits.softmax(-1) @ values).unflatten(0, (-1, heads)).transpose(1, 2)
    return out.flatten(2)


def _logit_bytes(query: Tensor, key: Tensor) -> int:
    return query[0, :, :, 0].nbytes * key.shape[2]
