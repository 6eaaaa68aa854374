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
from ...registry import MODELS
from ..head_layers import roi_stages
from .mask_head import FCNMaskHead
from .mask_pasting import MASK_FORMATS

# A mask head and the extractor that feeds it.
_Stage = tuple[stock.BaseRoIExtractor, FCNMaskHead]


def use_rle_masks(model: nn.Module) -> None:
    """Make our detectors predict masks as COCO RLE dicts. Any other model is left as it is."""
    for head in model.modules():
        if isinstance(head, StandardRoIHead | CascadeRoIHead) and head.with_mask:
            head.test_cfg = ConfigDict(head.test_cfg, mask_format="rle")


@MODELS.register_module()
class StandardRoIHead(stock.StandardRoIHead):
    """mmdet's `StandardRoIHead`, with its arguments. `test_cfg` also takes `mask_format`."""

    use_compact_outputs = use_rle_masks

    def _has_our_stage(self) -> bool:
        return isinstance(self.mask_head, FCNMaskHead) and not self.with_shared_head

    def mask_loss(
        self,
        x: Sequence[Tensor],
        sampling_results: list[SamplingResult],
        bbox_feats: Tensor,
        batch_gt_instances: list[InstanceData],
    ) -> dict:
        if not self._has_our_stage():
            return super().mask_loss(x, sampling_results, bbox_feats, batch_gt_instances)
        stage = self.mask_roi_extractor, self.mask_head
        return _mask_loss(stage, x, sampling_results, batch_gt_instances, self.train_cfg)

    def predict_mask(
        self,
        x: Sequence[Tensor],
        batch_img_metas: list[dict],
        results_list: list[InstanceData],
        rescale: bool = False,
    ) -> list[InstanceData]:
        if not self._has_our_stage():
            return super().predict_mask(x, batch_img_metas, results_list, rescale)
        return _add_masks(self, x, batch_img_metas, results_list, rescale)


@MODELS.register_module()
class CascadeRoIHead(stock.CascadeRoIHead):
    """mmdet's `CascadeRoIHead`, with its arguments. `test_cfg` also takes `mask_format`."""

    use_compact_outputs = use_rle_masks

    def _has_our_stages(self) -> bool:
        return all(isinstance(head, FCNMaskHead) for head in self.mask_head)

    def mask_loss(
        self,
        stage: int,
        x: Sequence[Tensor],
        sampling_results: list[SamplingResult],
        batch_gt_instances: list[InstanceData],
    ) -> dict:
        if not self._has_our_stages():
            return super().mask_loss(stage, x, sampling_results, batch_gt_instances)
        parts = self.mask_roi_extractor[stage], self.mask_head[stage]
        return _mask_loss(parts, x, sampling_results, batch_gt_instances, self.train_cfg[stage])

    def predict_mask(
        self,
        x: Sequence[Tensor],
        batch_img_metas: list[dict],
        results_list: list[InstanceData],
        rescale: bool = False,
    ) -> list[InstanceData]:
        if not self._has_our_stages():
            return super().predict_mask(x, batch_img_metas, results_list, rescale)
        return _add_masks(self, x, batch_img_metas, results_list, rescale)


def _logits(
    stage: _Stage, x: Sequence[Tensor], boxes: list[Tensor], labels: list[Tensor]
) -> Tensor:
    extractor, head = stage
    features = extractor(x[: extractor.num_inputs], bbox2roi(boxes))
    return head.labelled_logits(features, torch.cat(labels))


def _mask_loss(
    stage: _Stage,
    x: Sequence[Tensor],
    sampled: list[SamplingResult],
    truths: list[InstanceData],
    cfg: ConfigDict,
) -> dict:
    _, head = stage
    logits = _logits(stage, x, [s.pos_priors for s in sampled], [s.pos_gt_labels for s in sampled])
    if not len(logits):
        return dict(loss_mask=dict(loss_mask=logits.sum()))
    only_channel = logits.new_zeros(len(logits), dtype=torch.long)
    loss = head.loss_mask(logits[:, None], head.get_targets(sampled, truths, cfg), only_channel)
    return dict(loss_mask=dict(loss_mask=loss))


def _add_masks(
    roi_head: stock.BaseRoIHead,
    x: Sequence[Tensor],
    metas: list[dict],
    results: list[InstanceData],
    rescale: bool,
) -> list[InstanceData]:
    """Paste the stages' mean mask into each box, which `rescale` moves onto the original photo."""
    stages, cfg = roi_stages(roi_head, "mask"), roi_head.test_cfg
    paste = MASK_FORMATS.get(cfg.get("mask_format", "bitmap"))
    if paste is None:
        raise UserError(
            f"test_cfg.rcnn.mask_format is {cfg.mask_format!r}. Use one of {list(MASK_FORMATS)}."
        )
    boxes, labels = [r.bboxes for r in results], [r.labels for r in results]
    masks = torch.stack([_logits(stage, x, boxes, labels).sigmoid() for stage in stages]).mean(0)
    per_image = masks.detach().split([len(result) for result in results])
    for result, image_masks, meta in zip(results, per_image, metas, strict=True):
        height, width = meta["ori_shape"][:2]
        across, down = meta["scale_factor"]
        if rescale:
            result.bboxes = result.bboxes / result.bboxes.new_tensor([across, down] * 2)
        else:
            height, width = round(height * down), round(width * across)
        with torch.autocast("cpu", enabled=False), torch.autocast(masks.device.type, enabled=False):
            result.masks = paste(image_masks, result.bboxes, (height, width), cfg.mask_thr_binary)
    return results
