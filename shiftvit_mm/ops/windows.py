"""Swin's padded, shifted windows as index tables, so that each direction is a single gather."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .maps import pad_to_multiple, round_up
from .modes import is_capturing, is_eager_cpu

_MASKED_LOGIT = -100.0


class Windows(NamedTuple):
    """The windows of one map size.

    `pixels` names the padded map's pixel for each slot of each window, `slots` the slot of each
    real pixel. `mask_ids` tells apart the pixels that only the cyclic shift has made neighbours.
    """

    size: int
    pixels: Tensor
    slots: Tensor
    mask_ids: Tensor | None

    def partition(self, x: Tensor) -> Tensor:
        """(N, H, W, C) to (N * windows, size * size, C)."""
        tokens = pad_to_multiple(x, self.size).flatten(1, 2).index_select(1, self.pixels)
        return tokens.reshape(-1, self.size**2, x.shape[3])

    def reverse(self, tokens: Tensor, shape: torch.Size) -> Tensor:
        by_image = tokens.reshape(shape[0], self.pixels.shape[0], shape[3])
        return by_image.index_select(1, self.slots).reshape(shape)


def window_indices(x: Tensor, size: int, shift: int, shift_small: bool) -> Windows:
    """Nothing here branches on the map's size, so an exported graph serves every size."""
    height, width = x.shape[1:3]
    rows, columns = (torch.arange(side, device=x.device) for side in (height, width))
    offset = shift if shift_small else shift * ((rows[-1] >= size) & (columns[-1] >= size)).long()
    padded_height, padded_width = round_up(height, size), round_up(width, size)

    def by_window(row_values: Tensor, column_values: Tensor) -> Tensor:
        grid = row_values.reshape(-1, 1, size, 1) + column_values.reshape(1, -1, 1, size)
        return grid.reshape(-1, size * size)

    def sources(padded: int) -> tuple[Tensor, Tensor]:
        source = torch.arange(padded, device=x.device) + offset
        wraps = (source >= padded).long()
        return source - wraps * padded, wraps

    def targets(positions: Tensor, padded: int) -> tuple[Tensor, Tensor]:
        target = positions - offset + (positions < offset).long() * padded
        return target // size, target % size

    (source_row, row_wraps), (source_column, column_wraps) = map(
        sources, (padded_height, padded_width)
    )
    pixels = by_window(source_row * padded_width, source_column)
    window_row, row = targets(rows, padded_height)
    window_column, column = targets(columns, padded_width)
    row_slots = (window_row * padded_width + row) * size
    slots = row_slots[:, None] + (window_column * size * size + column)
    mask_ids = by_window(2 * row_wraps, column_wraps).repeat(x.shape[0], 1) if shift else None
    return Windows(size, pixels.flatten(), slots.flatten(), mask_ids)


def window_attention(qkv: Tensor, bias: Tensor, mask_ids: Tensor | None) -> Tensor:
    """Attend within windows: (windows, tokens, 3C) to (windows, tokens, C)."""
    heads = qkv.unflatten(2, (3, bias.shape[0], -1)).permute(2, 0, 3, 1, 4)
    # On windows this small, the CPU's fused attention is over twice as slow in bf16.
    unfused = is_eager_cpu(qkv) and qkv.dtype == torch.bfloat16
    bias = bias.to(torch.float32 if unfused else qkv.dtype).contiguous()[None]
    if mask_ids is not None:
        labels = mask_ids.to(bias.dtype)
        apart = (labels[:, None, :, None] - labels[:, None, None, :]).abs().clamp(max=1)
        bias = bias.add(apart, alpha=_MASKED_LOGIT)
    if unfused:
        query, key, value = heads.contiguous()
        logits = (query @ key.mT).float().mul_(query.shape[3] ** -0.5).add_(bias)
        attended = logits.softmax(-1).to(value.dtype) @ value
    else:
        query, key, value = heads.unbind(0)
        attended = F.scaled_dot_product_attention(query, key, value, bias)
    attended = attended.transpose(1, 2)
    if is_capturing():  # Export may swap the attention kernel, and with it the result's strides.
        attended = attended.clone(memory_format=torch.contiguous_format)
    return attended.flatten(2)
