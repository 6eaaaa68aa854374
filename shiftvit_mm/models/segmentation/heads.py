"""UperNet's two heads, which never build their upsampled features or logits."""

from collections.abc import Sequence
from typing import Any

import torch
from mmseg.models import decode_heads as stock
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.models.losses import CrossEntropyLoss
from mmseg.models.utils import resize
from mmseg.structures import SegDataSample
from torch import Tensor, nn

from ...errors import UserError
from ...ops.modes import is_capturing
from ...ops.upsampled import pyramid_conv3x3
from ...ops.upsampled_loss import upsampled_cross_entropy
from ...registry import MODELS
from ..head_layers import CONV_CFG, Conv2d, to_nchw, to_nhwc

# mmseg adds it to both sides of its ratios.
_EPS = torch.finfo(torch.float32).eps


class _Head(BaseDecodeHead):
    def __init__(self, *args: Any, conv_cfg: dict | None = None, **kwargs: Any) -> None:
        super().__init__(*args, conv_cfg=conv_cfg or CONV_CFG, **kwargs)
        self.conv_seg = Conv2d(self.channels, self.out_channels, 1)

    def loss_by_feat(self, seg_logits: Tensor, batch_data_samples: list[SegDataSample]) -> dict:
        if not self._has_plain_loss():
            return super().loss_by_feat(seg_logits, batch_data_samples)
        labels = self._stack_batch_gt(batch_data_samples)[:, 0]
        valid = labels != self.ignore_index
        # On a GPU this would stall the step. There the loss is NaN, or a bounds check fails.
        if labels.is_cpu and (top := int((labels * valid).max())) >= self.out_channels:
            raise UserError(
                f"A mask holds the label {top}, but the head has {self.out_channels} classes. "
                f"Raise num_classes, or mark such pixels with {self.ignore_index}."
            )
        total, hits = upsampled_cross_entropy(seg_logits, labels, valid, self.align_corners)
        loss, count = self.loss_decode, valid.sum()
        pixels = count if loss.avg_non_ignore else labels.numel()
        return {
            loss.loss_name: loss.loss_weight * total / (pixels + _EPS),
            "acc_seg": 100 * (hits[None] + _EPS) / (count + _EPS),
        }

    def _has_plain_loss(self) -> bool:
        loss = self.loss_decode
        return (
            self.sampler is None
            and type(loss) is CrossEntropyLoss
            and not (loss.use_sigmoid or loss.use_mask)
            and loss.class_weight is None
            and loss.reduction == "mean"
        )


@MODELS.register_module()
class FCNHead(stock.FCNHead, _Head):
    """mmseg's `FCNHead`, with its arguments. Its loss never holds the upsampled logits."""


@MODELS.register_module()
class UPerHead(stock.UPerHead, _Head):
    """mmseg's `UPerHead`, with its arguments. It never holds the upsampled features or logits."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for module in self.modules():
            if isinstance(module, nn.ReLU):
                module.inplace = True

    def _forward_feature(self, inputs: Sequence[Tensor]) -> Tensor:
        fusion = self.fpn_bottleneck
        if is_capturing() or type(fusion.conv) is not Conv2d or not self.fpn_convs:
            return super()._forward_feature(inputs)
        inputs = self._transform_inputs(inputs)
        merged = self.psp_forward(inputs)
        pyramid = [to_nhwc(merged)]
        for level in reversed(range(len(self.fpn_convs))):
            lateral = self.lateral_convs[level](inputs[level])
            merged = resize(merged, lateral.shape[2:], None, "bilinear", self.align_corners)
            merged += lateral
            pyramid.insert(0, to_nhwc(self.fpn_convs[level](merged)))
        conv = fusion.conv
        fused = to_nchw(pyramid_conv3x3(pyramid, conv.weight, conv.bias, self.align_corners))
        fused = fusion.norm(fused) if fusion.with_norm else fused
        return fusion.activate(fused) if fusion.with_activation else fused
