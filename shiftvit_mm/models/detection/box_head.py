"""The box heads, on our convolutions and linear layers."""

from typing import Any

from mmdet import models as stock
from torch import Tensor, nn

from ...registry import MODELS
from ..head_layers import CONV_CFG
from ..layers import Linear


@MODELS.register_module()
class ConvFCBBoxHead(stock.ConvFCBBoxHead):
    def __init__(self, *args: Any, conv_cfg: dict | None = None, **kwargs: Any) -> None:
        super().__init__(*args, conv_cfg=conv_cfg or CONV_CFG, **kwargs)

    def _add_conv_fc_branch(self, *args: Any) -> tuple[nn.ModuleList, nn.ModuleList, int]:
        convs, fcs, width = super()._add_conv_fc_branch(*args)
        return convs, nn.ModuleList(Linear(fc.in_features, fc.out_features) for fc in fcs), width

    def forward(self, x: Tensor) -> tuple[Tensor | None, ...]:
        # Under autocast, scores in 16 bits would tie, and boxes would move by whole pixels.
        return tuple(out if out is None else out.float() for out in super().forward(x))


@MODELS.register_module()
class Shared2FCBBoxHead(stock.Shared2FCBBoxHead, ConvFCBBoxHead):
    pass
