"""The mask head. Each box needs one class's mask, so the others are never computed."""

from typing import Any

import torch
from mmcv.ops import roi_align
from mmdet import models as stock
from mmdet.models.task_modules import SamplingResult
from mmdet.structures.mask import BitmapMasks
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from mmengine.utils import to_2tuple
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

    def get_targets(
        self,
        sampling_results: list[SamplingResult],
        batch_gt_instances: list[InstanceData],
        rcnn_train_cfg: ConfigDict,
    ) -> Tensor:
        if not all(isinstance(gt.masks, BitmapMasks) for gt in batch_gt_instances):
            return super().get_targets(sampling_results, batch_gt_instances, rcnn_train_cfg)
        targets = torch.cat(
            [
                _crop_masks(gt.masks, sampled, rcnn_train_cfg.mask_size)
                for sampled, gt in zip(sampling_results, batch_gt_instances, strict=True)
            ]
        )
        return targets if rcnn_train_cfg.get("soft_mask_target") else (targets >= 0.5).float()


def _crop_masks(masks: BitmapMasks, sampled: SamplingResult, size: int | tuple[int, int]) -> Tensor:
    """Pool each box from its object's bitmap. mmdet copies the whole bitmap for every box."""
    boxes = sampled.pos_priors.float()
    if not len(boxes):  # mmcv's GPU kernel cannot launch on nothing.
        return boxes.new_zeros(0, *to_2tuple(size))
    boxes = boxes.clamp(min=0).minimum(boxes.new_tensor([masks.width, masks.height] * 2))
    used, places = sampled.pos_assigned_gt_inds.unique(return_inverse=True)
    bitmaps = torch.from_numpy(masks.masks[used.cpu().numpy()]).to(boxes.device)
    rois = torch.cat([places[:, None], boxes], dim=1)
    # Decoded masks are column-major, and mmcv's compiled kernel ignores strides.
    return roi_align(bitmaps[:, None].contiguous().float(), rois, size, 1.0, 0, "avg", True)[:, 0]
