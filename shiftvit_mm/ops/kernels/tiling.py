"""How each kernel cuts a map into tiles.

The sizes come from the compiler's reports, and no timing has yet confirmed them. They are the same
on every card: all fit the 99 KB of shared memory that the smallest has, which also leaves an H100
room for two programs on a multiprocessor.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..maps import round_up

# The widths at which a program can hold every channel, in two tiles, and the first tile's width.
_LOW = {96: 64, 128: 64, 192: 128}
# At 192 the sums of `weight_grads` no longer fit in registers.
WEIGHT_GRADS_WIDTHS = (96, 128)
# A shorter band would write more of those sums than it reads of the maps.
_MIN_SPAN = 256
# Two programs of 8 warps then share a multiprocessor, and one computes while the other loads.
_TWO_PROGRAMS = dict(num_warps=8, maxnreg=128)


class Tiling(NamedTuple):
    """`bands` counts the runs of pixels, none of which spans two images. `options` go to Triton."""

    grid: tuple[int]
    bands: int
    options: dict[str, Any]


def for_norm(x: Tensor) -> Tiling:
    return _cut(x, x.shape[3], ROWS=64, COLS=128, num_warps=8)


def for_forward(x: Tensor, hidden: int) -> tuple[Tiling | None, Tiling]:
    """For `first_product` and `second_product`, or None and the tiling for `whole_block`."""
    channels = x.shape[3]
    if low := _LOW.get(channels):
        whole = dict(HIDDEN=hidden, ROWS=128, LOW=low, CHUNK=32, num_warps=8, num_stages=2)
        return None, _cut(x, channels, **whole | (_TWO_PROGRAMS if channels <= 128 else {}))
    options = dict(HIDDEN=hidden, COLS=128, **_product_rows(channels))
    return _cut(x, hidden, **options), _cut(x, channels, **options)


def for_backward(x: Tensor, hidden: int) -> tuple[Tiling, Tiling]:
    """For `weight_grads` or `hidden_grad`, and for `input_grad`."""
    count, height, width, channels = x.shape
    if channels in WEIGHT_GRADS_WIDTHS:
        options = dict(ROWS=32, COLS=64, LOW=_LOW[channels], num_warps=4, num_stages=3)
        # Bands are as long as they can be while all programs run at once.
        bands = max(2 * _count_multiprocessors(x) // (count * _ceil(hidden, options["COLS"])), 1)
        span = round_up(max(_ceil(height * width, bands), _MIN_SPAN), options["ROWS"])
        first = _cut(x, hidden, HIDDEN=hidden, span=span, **options)
    else:
        first = _cut(x, hidden, HIDDEN=hidden, ROWS=64, COLS=128, **_TWO_PROGRAMS)
    return first, _cut(x, channels, HIDDEN=hidden, COLS=64, **_product_rows(channels))


def _product_rows(channels: int) -> dict[str, int]:
    # Wide maps have few pixels: 49 in the last stage at 224x224.
    return dict(ROWS=128, **_TWO_PROGRAMS) if channels < 768 else dict(ROWS=64, num_warps=4)


def _cut(x: Tensor, columns: int, **options: int) -> Tiling:
    count, height, width, channels = x.shape
    bands = count * _ceil(height * width, options.get("span", options["ROWS"]))
    across = _ceil(columns, options.get("COLS", columns))
    return Tiling((bands * across,), bands, options | dict(CHANNELS=channels))


def _ceil(size: int, per_tile: int) -> int:
    return -(-size // per_tile)


def _count_multiprocessors(x: Tensor) -> int:
    return torch.cuda.get_device_properties(x.device).multi_processor_count if x.is_cuda else 2
