"""Token merging (Bolya et al., ICLR 2023): average the most alike pairs of tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .modes import full_precision


def merge_tokens(
    tokens: Tensor, sizes: Tensor | None, keys: Tensor, count: int
) -> tuple[Tensor, Tensor | None]:
    """Merge `count` even tokens into their most alike odd ones, or all that there are.

    `tokens` is (batch, n, channels), `sizes` (batch, n, 1) counts the patches in each (None for
    one each), and `keys` (batch, n, any) decides what is alike. Token 0, the class token, never
    merges and stays first. Returns the remaining tokens, even ones first, and their sizes.
    """
    count = min(count, (tokens.shape[1] - 1) // 2)
    if count == 0:
        return tokens, sizes
    if sizes is None:
        sizes = torch.ones_like(tokens[..., :1], dtype=torch.float32)
    destinations = _match(keys, count)
    remaining = tokens.shape[1] - count
    first_rows = torch.arange(tokens.shape[0], device=tokens.device)[:, None] * remaining
    rows = (destinations + first_rows).flatten()

    def total(values: Tensor) -> Tensor:
        sums = values.new_zeros(tokens.shape[0] * remaining, values.shape[2])
        return sums.scatter_add(0, rows[:, None].expand(-1, values.shape[2]), values.flatten(0, 1))

    merged_sizes = total(sizes)
    shares = (sizes / merged_sizes[rows].view_as(sizes)).to(tokens.dtype)
    return total(tokens * shares).unflatten(0, (-1, remaining)), merged_sizes.view(-1, remaining, 1)


def size_bias(sizes: Tensor) -> Tensor:
    """The term for attention's logits that lets a merged token count as all of its patches."""
    return sizes.log().transpose(1, 2)[:, None]


def _match(keys: Tensor, count: int) -> Tensor:
    """Each token's position after the merge."""
    # Half precision has too few values near 1 to rank cosines.
    with full_precision(keys.device):
        unit = F.normalize(keys.detach().float(), dim=-1)
        cosines, partners = (unit[:, 2::2] @ unit[:, 1::2].transpose(1, 2)).max(dim=-1)
    merges = torch.zeros_like(partners).scatter(1, cosines.topk(count).indices, 1)
    first_odd = 1 + partners.shape[1] - count
    even = F.pad(torch.where(merges == 1, first_odd + partners, (1 - merges).cumsum(1)), (1, 0))
    odd = first_odd + torch.arange(even.shape[1], device=keys.device).expand_as(even)
    return torch.stack([even, odd], dim=2).flatten(1)[:, : keys.shape[1]]
