"""The mask head. Each box needs one class's mask, so the others are never computed."""

from typing import Any

import torch
from mmdet import models as stock
from torch import Tensor

from ...ops.linear import linear
from ...registry import MODELS
from ..head_layers import CONV_CFG, chunk_rois, to_nhwc


@MODELS.register_module()
class FCNMaskHead(stock.FCNMaskHead):
    """mmdet's `FCNMaskHead`, with its arguments. It can predict one class's mask for each RoI.

    Args:
        conv_cfg: The convolution layer. The default is `shiftvit_mm.Conv2d`.
    """

    def __init__(self, *args: Any, conv_cfg: dict | None = None, **kwargs: Any) -> None:
        super().__init__(*args, conv_cfg=conv_cfg or CONV_CFG, **kwargs)

    def forward_for_labels(self, x: Tensor, labels: Tensor) -> Tensor:
        """Each box's channel of `forward(x)`, as (R, H, W) in float32."""
        channels = torch.zeros_like(labels) if self.class_agnostic else labels
        if self.upsample_method != "deconv" or self.predictor_cfg["type"] != "Conv":
            return self(x)[torch.arange(len(x), device=x.device), channels].float()
        for conv in self.convs:
            x = conv(x)
        # The deconvolution's windows do not overlap: it is a linear layer from a pixel to a block.
        block = self.scale_factor
        weight = self.upsample.weight.permute(2, 3, 1, 0).flatten(0, 2)
        bias = self.upsample.bias.repeat(block**2)
        count, _, height, width = x.shape
        chunks = chunk_rois(to_nhwc(x).flatten(1, 2), height * width * len(weight))
        kernels = self.conv_logits.weight.flatten(1).index_select(0, channels)[:, None]
        products = []
        for chunk, kernel in zip(chunks, kernels.split(list(map(len, chunks))), strict=True):
            hidden = linear(chunk, weight, bias).relu().unflatten(2, (block**2, -1))
            products.append(kernel @ hidden.flatten(1, 2).mT)
        biases = self.conv_logits.bias.index_select(0, channels)
        logits = torch.cat(products).float() + biases[:, None, None]
        logits = logits.view(count, height, width, block, block).transpose(2, 3)
        return logits.reshape(count, height * block, width * block)
