"""The box heads, on our convolutions and linear layers."""

from typing import Any

import torch
from mmdet import models as stock
from torch import Tensor, nn

from ...registry import MODELS
from ..head_layers import CONV_CFG, chunk_rois
from ..layers import Linear


@MODELS.register_module()
class ConvFCBBoxHead(stock.ConvFCBBoxHead):
    """mmdet's `ConvFCBBoxHead`, with its arguments, on faster layers.

    Args:
        conv_cfg: The convolution layer. The default is `shiftvit_mm.Conv2d`.
    """

    def __init__(self, *args: Any, conv_cfg: dict | None = None, **kwargs: Any) -> None:
        super().__init__(*args, conv_cfg=conv_cfg or CONV_CFG, **kwargs)

    def _add_conv_fc_branch(self, *args: Any) -> tuple[nn.ModuleList, nn.ModuleList, int]:
        convs, fcs, width = super()._add_conv_fc_branch(*args)
        return convs, nn.ModuleList(Linear(fc.in_features, fc.out_features) for fc in fcs), width

    def forward(self, x: Tensor) -> tuple[Tensor | None, ...]:
        # In training, batch norm must see all RoIs at once.
        chunks = (x,) if self.training else chunk_rois(x, self.in_channels * self.roi_feat_area)
        outputs = zip(*map(super().forward, chunks), strict=True)
        return tuple(None if parts[0] is None else torch.cat(parts) for parts in outputs)


@MODELS.register_module()
class Shared2FCBBoxHead(stock.Shared2FCBBoxHead, ConvFCBBoxHead):
    """mmdet's `Shared2FCBBoxHead`, with its arguments, on faster layers."""
