"""The graph of Mask R-CNN and Cascade Mask R-CNN, from the image to boxes and masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import UserError
from ..models.head_layers import roi_stages
from ..ops.detection.boxes import anchors_at, delta2bbox, grid_points
from ..ops.maps import round_up
from . import box_ops
from .detection_check import detections_difference
from .graph import Graph


class DetectorGraph(Graph):
    """Takes one image, and pads it as the data preprocessor would."""

    dynamic_batch = False
    # A model finds little in a test image, so it is also verified with no score threshold.
    overrides_to_check = ({}, {"score_threshold": 0.0})
    score_threshold: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if not (hasattr(model, "rpn_head") and hasattr(model, "roi_head")):
            raise UserError(
                f"ONNX export covers Mask R-CNN and its cascade, not {type(model).__name__}. "
                "Pass --backbone to export the backbone alone."
            )
        self.outputs = {
            "boxes": "K x 4: left, top, right, bottom, in the input's pixels",
            "scores": "K, best first",
            "labels": "K indices of class names",
        }
        if model.roi_head.with_mask:
            self.outputs["masks"] = "K small maps of probabilities, each spanning its box"
        self.register_buffer("score_threshold", torch.tensor([model.test_cfg.rcnn.score_thr]))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        height, width = images.shape[2:]
        limits = torch.stack([torch.full((), side).float() for side in (width, height) * 2])
        maps = self.model.extract_feat(self.pad(images))
        proposals = self._propose(maps, limits)
        boxes, scores, labels = self._detect(maps, proposals, limits)
        if "masks" not in self.outputs:
            return boxes, scores, labels
        return boxes, scores, labels, self._masks(maps, boxes, labels)

    def pad(self, images: Tensor) -> Tensor:
        preprocessor = self.model.data_preprocessor
        bottom, right = (
            round_up(side, preprocessor.pad_size_divisor) - side for side in images.shape[2:]
        )
        return F.pad(images, (0, right, 0, bottom), value=preprocessor.pad_value)

    def _propose(self, maps: Sequence[Tensor], limits: Tensor) -> Tensor:
        head, cfg = self.model.rpn_head, self.model.test_cfg.rpn
        candidates = []
        for level, (logits, deltas) in enumerate(zip(*head(maps), strict=True)):
            height, width = logits.shape[2:]
            points = grid_points(head.prior_generator.strides[level], height, width, logits.device)
            priors = anchors_at(points, head.prior_generator.base_anchors[level])
            scores = logits.permute(0, 2, 3, 1).flatten().sigmoid()
            # A small level is filled up with scores that cannot be chosen.
            scores, best = F.pad(scores, (0, cfg.nms_pre), value=-1).topk(cfg.nms_pre)
            best = best * (scores >= 0)
            deltas = deltas.permute(0, 2, 3, 1).reshape(-1, 4)
            candidates.append((priors[best], deltas[best], scores, torch.full_like(scores, level)))
        priors, deltas, scores, levels = map(torch.cat, zip(*candidates, strict=True))
        boxes = delta2bbox(head.bbox_coder, priors, deltas, limits)
        shortest = (boxes[:, 2:] - boxes[:, :2]).amin(1)
        scores = torch.where(shortest > cfg.get("min_bbox_size", -1), scores, -1)
        min_score = torch.tensor([-0.5])
        iou, count = cfg.nms.iou_threshold, cfg.max_per_img
        return boxes[box_ops.batched_nms(boxes, scores, levels, min_score, iou, count)]

    def _detect(
        self, maps: Sequence[Tensor], proposals: Tensor, limits: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        cfg, stage_logits = self.model.test_cfg.rcnn, []
        priors = _with_dummy_row(proposals)
        for extractor, head in roi_stages(self.model.roi_head, "bbox"):
            logits, deltas = head(box_ops.extract_roi_feats(extractor, maps, priors))
            stage_logits.append(logits)
            boxes = delta2bbox(
                head.bbox_coder, priors[:, None], deltas.unflatten(1, (-1, 4)), limits
            ).expand(-1, head.num_classes, 4)
            priors = _select_class(boxes, logits[:, :-1].argmax(1))
        scores = torch.stack(stage_logits).mean(0).softmax(1)[:, :-1]
        is_real = torch.arange(scores.shape[0])[:, None] > 0
        labels = torch.arange(head.num_classes).expand_as(scores).flatten()
        boxes, scores = boxes.reshape(-1, 4), torch.where(is_real, scores, -1).flatten()
        kept = box_ops.batched_nms(
            boxes, scores, labels, self.score_threshold, cfg.nms.iou_threshold, cfg.max_per_img
        )
        return boxes[kept], scores[kept], labels[kept]

    def _masks(self, maps: Sequence[Tensor], boxes: Tensor, labels: Tensor) -> Tensor:
        boxes, labels, stage_masks = _with_dummy_row(boxes), _with_dummy_row(labels), []
        for extractor, head in roi_stages(self.model.roi_head, "mask"):
            logits = head(box_ops.extract_roi_feats(extractor, maps, boxes))
            chosen = logits[:, 0] if head.class_agnostic else _select_class(logits, labels)
            stage_masks.append(chosen.sigmoid())
        return torch.stack(stage_masks).mean(0)[1:]

    def difference(self, images: Tensor, actual: Sequence[np.ndarray], **overrides: float) -> float:
        threshold = overrides.get("score_threshold", float(self.score_threshold))
        return detections_difference(self.model, self.pad(images), images, threshold, actual)


def _with_dummy_row(rows: Tensor) -> Tensor:
    """Put a row of zeros first, so that no layer meets an empty batch."""
    return torch.cat([rows.new_zeros(1, *rows.shape[1:]), rows])


def _select_class(values: Tensor, labels: Tensor) -> Tensor:
    return values[torch.arange(labels.shape[0]), labels]
