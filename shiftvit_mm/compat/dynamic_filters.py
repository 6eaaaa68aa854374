"""DMNet folds its batch into its channels with `view`, which a channels-last map does not allow."""

from types import ModuleType
from typing import Any

from torch import Tensor


def accept_channels_last(dm_head: ModuleType) -> None:
    """Hand each dynamic convolution a contiguous map.

    Args:
        dm_head: The module of mmseg that defines `DCM`.
    """
    stock_forward = dm_head.DCM.forward

    def forward(self: Any, x: Tensor) -> Tensor:
        return stock_forward(self, x.contiguous())

    dm_head.DCM.forward = forward
