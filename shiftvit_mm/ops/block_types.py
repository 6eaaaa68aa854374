"""What every implementation of the shift block is given."""

from typing import NamedTuple

from torch import Tensor


class BlockWeights(NamedTuple):
    norm_weight: Tensor
    norm_bias: Tensor
    fc1_weight: Tensor
    fc1_bias: Tensor
    fc2_weight: Tensor
    fc2_bias: Tensor


class ShiftSettings(NamedTuple):
    """`group` channels move `pixels` in each direction; `eps` is the norm's."""

    group: int
    pixels: int
    eps: float
