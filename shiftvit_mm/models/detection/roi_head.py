"""The RoI heads. They train and predict on all images at once, where their parts allow it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from mmdet import models as stock
from mmdet.structures.bbox import bbox2roi
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ...errors import UserError
from ...ops.detection.boxes import delta2bbox
from ...ops.detection.rows import Rows
from ...ops.dispatch import autocast
from ...ops.transfers import send
from ...registry import MODELS
from ..head_layers import roi_stages
from .mask_head import FCNMaskHead
from .mask_pasting import MASK_FORMATS
from .padded import Samples, ground_truth, has_bitmaps, image_limits, proposed_boxes
from .roi_extractor import SingleRoIExtractor
from .sampling import can_sample, most_positives, sample_boxes
from .stages import (
    Stage,
    box_losses,
    box_outputs,
    deltas_of,
    has_batched_box_loss,
    has_batched_mask_loss,
    is_batched_box_stage,
    mask_logits,
    mask_loss,
)
from .suppression import is_plain_nms, suppress


class _StageSettings(NamedTuple):
    assigner: Any
    sampler: Any
    train_cfg: ConfigDict
    loss_prefix: str
    loss_weight: float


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

    def _stage_settings(self) -> list[_StageSettings]:
        raise NotImplementedError

    def trains_in_batches(self) -> bool:
        """Whether `loss` takes a `GroundTruth`. Otherwise mmdet's code runs."""
        return (
            self._all_stages("bbox", has_batched_box_loss)
            and (not self.with_mask or self._all_stages("mask", has_batched_mask_loss))
            and bool(self.train_cfg)
            and all(can_sample(each.assigner, each.sampler) for each in self._stage_settings())
        )

    def takes_16_bit_maps(self) -> bool:
        """mmdet's extractors would round the RoIs to the type of the maps."""
        branches = ("bbox", "mask") if self.with_mask else ("bbox",)
        return all(
            self._all_stages(branch, lambda stage: type(stage[0]) is SingleRoIExtractor)
            for branch in branches
        )

    def _all_stages(self, branch: str, fits: Callable[[Stage], bool]) -> bool:
        return (
            # A subclass may override the methods that batches pass by.
            type(self) in (StandardRoIHead, CascadeRoIHead)
            and self.with_bbox
            and not self.with_shared_head
            and all(map(fits, roi_stages(self, branch)))
        )

    def loss(
        self,
        x: Sequence[Tensor],
        rpn_results_list: Sequence[InstanceData],
        batch_data_samples: Samples,
    ) -> dict[str, Tensor]:
        if not self.trains_in_batches() or (self.with_mask and not has_bitmaps(batch_data_samples)):
            return super().loss(x, rpn_results_list, batch_data_samples)
        truth = ground_truth(batch_data_samples, self.with_mask)
        boxes, valid = proposed_boxes(rpn_results_list)
        losses, box_stages = {}, roi_stages(self, "bbox")
        for number, (assigner, sampler, cfg, prefix, weight) in enumerate(self._stage_settings()):
            sampled = sample_boxes(assigner, sampler, boxes, valid, truth)
            terms, deltas = box_losses(box_stages[number], x, sampled, truth, cfg)
            if self.with_mask:
                stage, positives = roi_stages(self, "mask")[number], most_positives(sampler)
                terms["loss_mask"] = mask_loss(stage, x, sampled.first(positives), truth, cfg)
            for name, value in terms.items():
                losses[prefix + name] = value * weight if "loss" in name else value
            if number + 1 < len(box_stages):
                coder = box_stages[number][1].bbox_coder
                boxes = delta2bbox(coder, sampled.boxes, deltas.detach(), truth.limits[:, None])
                valid = sampled.valid & (sampled.places >= 0)  # The objects are added anew.
        return losses

    def predict_bbox(
        self,
        x: Sequence[Tensor],
        batch_img_metas: list[dict],
        rpn_results_list: Sequence[InstanceData],
        rcnn_test_cfg: ConfigDict,
        rescale: bool = False,
    ) -> list[InstanceData]:
        """Refine the proposals through every stage, and suppress within each class."""
        if not (self._all_stages("bbox", is_batched_box_stage) and is_plain_nms(rcnn_test_cfg)):
            return super().predict_bbox(
                x, batch_img_metas, rpn_results_list, rcnn_test_cfg, rescale
            )
        priors, valid = proposed_boxes(rpn_results_list)
        limits = image_limits(batch_img_metas, priors.device)[:, None]
        rows, stage_logits = Rows(valid), []
        *earlier, last = roi_stages(self, "bbox")
        for stage in earlier:
            logits, deltas = box_outputs(stage, x, priors, rows)
            stage_logits.append(logits)
            likeliest = deltas_of(deltas, logits[..., :-1].argmax(2))
            priors = delta2bbox(stage[1].bbox_coder, priors, likeliest, limits)
        logits, deltas = box_outputs(last, x, priors, rows)
        scores = torch.stack([*stage_logits, logits]).mean(0).softmax(2)[..., :-1]
        boxes = delta2bbox(last[1].bbox_coder, priors[:, :, None], deltas, limits[:, None])
        if rescale:
            boxes = boxes / _scale_factors(batch_img_metas, boxes.device)[:, None, None]

        scores, order = scores.where(valid[..., None], -1).mT.sort(descending=True, stable=True)
        boxes = boxes.transpose(1, 2).take_along_dim(order[..., None], 2)
        candidates = (scores > rcnn_test_cfg.score_thr) & (scores >= 0)
        boxes, scores, labels, valid = suppress(boxes, scores, candidates, rcnn_test_cfg)
        return [
            InstanceData(bboxes=boxes[i, :n], scores=scores[i, :n], labels=labels[i, :n])
            for i, n in enumerate(valid.sum(1).tolist())
        ]

    def predict_mask(
        self,
        x: Sequence[Tensor],
        batch_img_metas: list[dict],
        results_list: list[InstanceData],
        rescale: bool = False,
    ) -> list[InstanceData]:
        """Paste the stages' mean mask into each box, which `rescale` moves onto the raw image."""
        if not self._all_stages("mask", lambda stage: type(stage[1]) is FCNMaskHead):
            return super().predict_mask(x, batch_img_metas, results_list, rescale)
        cfg = self.test_cfg
        paste = MASK_FORMATS.get(cfg.get("mask_format", "bitmap"))
        if paste is None:
            raise UserError(
                f"test_cfg.rcnn.mask_format is {cfg.mask_format!r}. "
                f"Use one of {list(MASK_FORMATS)}."
            )
        rois = bbox2roi([result.bboxes for result in results_list])
        labels = torch.cat([result.labels for result in results_list])
        stages = [mask_logits(s, x, rois, labels).sigmoid() for s in roi_stages(self, "mask")]
        per_image = torch.stack(stages).mean(0).detach().split(list(map(len, results_list)))
        for result, masks, meta in zip(results_list, per_image, batch_img_metas, strict=True):
            height, width = meta["ori_shape"][:2]
            x_scale, y_scale = meta["scale_factor"]
            if rescale:
                result.bboxes = result.bboxes / _scale_factors([meta], masks.device)
            else:
                height, width = round(height * y_scale), round(width * x_scale)
            with torch.autocast("cpu", enabled=False), autocast(masks.device, None):
                result.masks = paste(masks, result.bboxes, (height, width), cfg.mask_thr_binary)
        return results_list


@MODELS.register_module()
class StandardRoIHead(_RoIHead, stock.StandardRoIHead):
    """mmdet's `StandardRoIHead`, with its arguments. `test_cfg` also takes `mask_format`."""

    def _stage_settings(self) -> list[_StageSettings]:
        return [_StageSettings(self.bbox_assigner, self.bbox_sampler, self.train_cfg, "", 1.0)]


@MODELS.register_module()
class CascadeRoIHead(_RoIHead, stock.CascadeRoIHead):
    """mmdet's `CascadeRoIHead`, with its arguments. `test_cfg` also takes `mask_format`."""

    def _stage_settings(self) -> list[_StageSettings]:
        assigners, samplers, weights = (
            self.bbox_assigner,
            self.bbox_sampler,
            self.stage_loss_weights,
        )
        return [
            _StageSettings(assigners[i], samplers[i], self.train_cfg[i], f"s{i}.", weights[i])
            for i in range(self.num_stages)
        ]


def _scale_factors(metas: list[dict], device: torch.device) -> Tensor:
    """(N, 4): by how much each image's boxes were enlarged."""
    return send([tuple(meta["scale_factor"]) * 2 for meta in metas], device, torch.float32)
