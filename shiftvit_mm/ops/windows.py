"""Swin's padded, rolled windows as index tables, so that each direction is a single gather."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .maps import pad_to_multiple, round_up

_MASKED_LOGIT = -100.0


class Windows(NamedTuple):
    """The windows of one map size.

    `pixels` names the padded map's pixel for each slot of each window, `slots` the slot of each
    real pixel. `mask` keeps apart the pixels that only the roll has made neighbours.
    """

    size: int
    pixels: Tensor
    slots: Tensor
    mask: Tensor | None

    def split(self, x: Tensor) -> Tensor:
        """(N, H, W, C) to (N, windows, size * size, C)."""
        tokens = pad_to_multiple(x, self.size).flatten(1, 2).index_select(1, self.pixels)
        return tokens.reshape(x.shape[0], -1, self.size**2, x.shape[3])

    def merge(self, tokens: Tensor, height: int, width: int) -> Tensor:
        pixels = tokens.flatten(1, 2).index_select(1, self.slots)
        return pixels.reshape(tokens.shape[0], height, width, tokens.shape[3])


def plan_windows(x: Tensor, size: int, roll: int, roll_small_map: bool) -> Windows:
    """Nothing here branches on the map's size, so an exported graph serves every size."""
    height, width = x.shape[1:3]
    rows, columns = (torch.arange(side, device=x.device) for side in (height, width))
    offset = roll if roll_small_map else roll * ((rows[-1] >= size) & (columns[-1] >= size)).long()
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
    mask = None
    if roll:
        region = by_window(2 * row_wraps, column_wraps)
        mask = (region[:, None, :, None] != region[:, None, None, :]).to(x.dtype) * _MASKED_LOGIT
    return Windows(size, pixels.flatten(), slots.flatten(), mask)


def window_attention(qkv: Tensor, bias: Tensor, mask: Tensor | None) -> Tensor:
    """Attend within windows: (N, windows, tokens, 3C) to (N, windows, tokens, C)."""
    batch, windows, tokens, channels = qkv.shape
    heads = bias.shape[0]
    split = qkv.reshape(-1, tokens, 3, heads, channels // (3 * heads))
    query, key, value = split.permute(2, 0, 3, 1, 4).unbind(0)
    bias = bias.to(qkv.dtype)[None]
    if mask is not None:
        bias = (bias + mask.to(qkv.dtype)).repeat(batch, 1, 1, 1)
    attended = F.scaled_dot_product_attention(query, key, value, bias)
    return attended.transpose(1, 2).reshape(batch, windows, tokens, channels // 3)
