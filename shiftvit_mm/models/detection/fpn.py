"""The feature pyramid, on our convolutions."""

from collections.abc import Sequence
from typing import Any

from mmdet import models as stock
from torch import Tensor

from ...compat.mmcv_ops import has_compiled_extension
from ...registry import MODELS
from ..head_layers import CONV_CFG


@MODELS.register_module()
class FPN(stock.FPN):
    """mmdet's `FPN`, with its arguments, on channels-last maps.

    Args:
        conv_cfg: The convolution layer. The default is `shiftvit_mm.Conv2d`.
    """

    def __init__(self, *args: Any, conv_cfg: dict | None = None, **kwargs: Any) -> None:
        super().__init__(*args, conv_cfg=conv_cfg or CONV_CFG, **kwargs)
        # mmcv's compiled ops ignore strides, and would misread channels-last maps.
        self.contiguous_outputs = has_compiled_extension()

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        outputs = super().forward(inputs)
        return tuple(x.contiguous() for x in outputs) if self.contiguous_outputs else outputs
