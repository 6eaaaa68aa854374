"""The RoI heads: they tell the mask head each box's label, and paste masks box by box."""

from collections.abc import Sequence

import torch
from mmdet import models as stock
from mmdet.models.task_modules import SamplingResult
from mmdet.structures.bbox import bbox2roi
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ...errors import UserError
from ...ops.dispatch import autocast
from ...registry import MODELS
from ..head_layers import roi_stages
from .mask_head import FCNMaskHead
from .mask_pasting import MASK_FORMATS

# A mask head and the extractor that feeds it.
_Stage = tuple[stock.BaseRoIExtractor, FCNMaskHead]


def use_rle_masks(model: nn.Module) -> None:
    """Make a detector predict masks as COCO RLE dicts.

    Args:
        model: A detector with one of our RoI heads. Any other model is left as it is.
    """
    for head in model.modules():
        if isinstance(head, _RoIHead) and head.with_mask:
            head.test_cfg = ConfigDict(head.test_cfg, mask_format="rle")


class _RoIHead(stock.BaseRoIHead):
    use_compact_outputs = use_rle_masks

    def _has_fast_path(self) -> bool:
        heads = (head for _, head in roi_stages(self, "mask"))
        return all(isinstance(head, FCNMaskHead) for head in heads) and not self.with_shared_head

    def predict_mask(
        self,
        x: Sequence[Tensor],
        batch_img_metas: list[dict],
        results_list: list[InstanceData],
        rescale: bool = False,
    ) -> list[InstanceData]:
        """Paste the stages' mean mask into each box, which `rescale` moves onto the raw image."""
        if not self._has_fast_path():
            return super().predict_mask(x, batch_img_metas, results_list, rescale)
        cfg = self.test_cfg
        paste = MASK_FORMATS.get(cfg.get("mask_format", "bitmap"))
        if paste is None:
            raise UserError(
                f"test_cfg.rcnn.mask_format is {cfg.mask_format!r}. "
                f"Use one of {list(MASK_FORMATS)}."
            )
        boxes, labels = [r.bboxes for r in results_list], [r.labels for r in results_list]
        stages = [_logits(stage, x, boxes, labels).sigmoid() for stage in roi_stages(self, "mask")]
        per_image = torch.stack(stages).mean(0).detach().split(list(map(len, results_list)))
        for result, masks, meta in zip(results_list, per_image, batch_img_metas, strict=True):
            height, width = meta["ori_shape"][:2]
            x_scale, y_scale = meta["scale_factor"]
            if rescale:
                result.bboxes = result.bboxes / result.bboxes.new_tensor([x_scale, y_scale] * 2)
            else:
                height, width = round(height * y_scale), round(width * x_scale)
            with torch.autocast("cpu", enabled=False), autocast(masks.device, None):
                result.masks = paste(masks, result.bboxes, (height, width), cfg.mask_thr_binary)
        return results_list


@MODELS.register_module()
class StandardRoIHead(_RoIHead, stock.StandardRoIHead):
    """mmdet's `StandardRoIHead`, with its arguments. `test_cfg` also takes `mask_format`."""

    def mask_loss(
        self,
        x: Sequence[Tensor],
        sampling_results: list[SamplingResult],
        bbox_feats: Tensor,
        batch_gt_instances: list[InstanceData],
    ) -> dict:
        if not self._has_fast_path():
            return super().mask_loss(x, sampling_results, bbox_feats, batch_gt_instances)
        stage = self.mask_roi_extractor, self.mask_head
        return _mask_loss(stage, x, sampling_results, batch_gt_instances, self.train_cfg)


@MODELS.register_module()
class CascadeRoIHead(_RoIHead, stock.CascadeRoIHead):
    """mmdet's `CascadeRoIHead`, with its arguments. `test_cfg` also takes `mask_format`."""

    def mask_loss(
        self,
        stage: int,
        x: Sequence[Tensor],
        sampling_results: list[SamplingResult],
        batch_gt_instances: list[InstanceData],
    ) -> dict:
        if not self._has_fast_path():
            return super().mask_loss(stage, x, sampling_results, batch_gt_instances)
        parts = self.mask_roi_extractor[stage], self.mask_head[stage]
        return _mask_loss(parts, x, sampling_results, batch_gt_instances, self.train_cfg[stage])


def _logits(
    stage: _Stage, x: Sequence[Tensor], boxes: list[Tensor], labels: list[Tensor]
) -> Tensor:
    extractor, head = stage
    features = extractor(x[: extractor.num_inputs], bbox2roi(boxes))
    return head.forward_for_labels(features, torch.cat(labels))


def _mask_loss(
    stage: _Stage,
    x: Sequence[Tensor],
    sampled: list[SamplingResult],
    gts: list[InstanceData],
    cfg: ConfigDict,
) -> dict:
    _, head = stage
    logits = _logits(stage, x, [s.pos_priors for s in sampled], [s.pos_gt_labels for s in sampled])
    if not len(logits):
        return dict(loss_mask=dict(loss_mask=logits.sum()))
    only_channel = logits.new_zeros(len(logits), dtype=torch.long)
    loss = head.loss_mask(logits[:, None], head.get_targets(sampled, gts, cfg), only_channel)
    return dict(loss_mask=dict(loss_mask=loss))
