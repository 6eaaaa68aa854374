"""A segmentor's graph, with adaptive pooling that is exact at every size."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import UserError
from .graph import Graph


class AdaptivePool(nn.Module):
    """torch's adaptive average pooling as two matrix products, since ONNX has no such operator."""

    def __init__(self, bins: int) -> None:
        super().__init__()
        self.bins = bins

    def forward(self, x: Tensor) -> Tensor:
        return self._averages(x.shape[2]) @ x @ self._averages(x.shape[3]).t()

    def _averages(self, size: int) -> Tensor:
        # Bin i covers the pixels that overlap [i, i + 1) * size / bins.
        starts, pixels = torch.arange(self.bins)[:, None] * size, torch.arange(size) * self.bins
        inside = ((pixels + self.bins > starts) & (pixels < starts + size)).float()
        return inside / inside.sum(1, keepdim=True)


class SegmentorGraph(Graph):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if model.test_cfg.get("mode", "whole") != "whole" or model.data_preprocessor.test_cfg:
            raise UserError(
                "ONNX export takes each image whole and unpadded. Pass a --config with "
                "test_cfg=dict(mode='whole') and no test_cfg in the data preprocessor."
            )
        self.outputs = {"logits": "N x classes x H x W; the largest is the pixel's label"}
        if model.out_channels == 1:
            self.outputs = {"logits": "N x 1 x H x W; sigmoid gives the probability of class 1"}
        self.head = deepcopy(model.decode_head)
        for name, module in list(self.head.named_modules()):
            if isinstance(module, nn.AdaptiveAvgPool2d) and isinstance(module.output_size, int):
                self.head.set_submodule(name, AdaptivePool(module.output_size))

    def forward(self, images: Tensor) -> Tensor:
        logits = self.head(self.model.extract_feat(images))
        return F.interpolate(
            logits, images.shape[2:], mode="bilinear", align_corners=self.head.align_corners
        )

    def expected(self, images: Tensor) -> Sequence[Tensor]:
        return [self.model.encode_decode(images, [{"img_shape": images.shape[2:]}] * len(images))]
