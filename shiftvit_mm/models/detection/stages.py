"""One stage of an RoI head's box or mask branch, on padded (N, K, 4) boxes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch.nn.functional as F
from mmdet import models as stock
from mmengine.config import ConfigDict
from mmengine.utils import to_2tuple
from torch import Tensor, nn

from ...ops.detection.mask_targets import mask_targets
from ...ops.detection.masked_norm import masked_batch_norm
from ...ops.detection.rows import Rows
from ..layers import batch_norms
from .box_head import ConvFCBBoxHead, Shared2FCBBoxHead
from .losses import box_loss_sum, class_loss_sum, has_plain_coder, has_plain_losses
from .mask_head import FCNMaskHead
from .padded import GroundTruth
from .roi_extractor import SingleRoIExtractor
from .sampling import Sampled

# The extractor, and the head that it feeds.
Stage = tuple[Any, Any]

# Not their subclasses, which may override the methods that batches pass by.
_BOX_HEADS = (
    *(ConvFCBBoxHead, Shared2FCBBoxHead),
    *(stock.ConvFCBBoxHead, stock.Shared2FCBBoxHead, stock.Shared4Conv1FCBBoxHead),
)


def is_batched_box_stage(stage: Stage) -> bool:
    extractor, head = stage
    return (
        type(extractor) is SingleRoIExtractor
        and type(head) in _BOX_HEADS
        and head.with_cls
        and head.with_reg
        and not head.custom_cls_channels
        and has_plain_coder(head)
    )


def has_batched_box_loss(stage: Stage) -> bool:
    _, head = stage
    return is_batched_box_stage(stage) and has_plain_losses(head) and not head.loss_cls.use_sigmoid


def has_batched_mask_loss(stage: Stage) -> bool:
    extractor, head = stage
    return (
        type(extractor) is SingleRoIExtractor
        and type(head) is FCNMaskHead
        and type(head.loss_mask) is stock.CrossEntropyLoss
        and head.loss_mask.use_mask
        and head.loss_mask.class_weight is None
    )


def box_outputs(stage: Stage, x: Sequence[Tensor], boxes: Tensor, rows: Rows) -> list[Tensor]:
    """The logits, (N, K, classes + 1), and the deltas of each class, (N, K, classes, 4)."""
    extractor, head = stage
    with _padding_left_out(head, rows):
        logits, deltas = map(
            rows.spread, head(extractor(x[: extractor.num_inputs], rows.rois(boxes)))
        )
    return [logits, deltas.unflatten(2, (-1, 4)).expand(-1, -1, head.num_classes, -1)]


def deltas_of(deltas: Tensor, labels: Tensor) -> Tensor:
    """Each box's deltas for its label, as (N, K, 4)."""
    return deltas.take_along_dim(labels[..., None, None], 2)[:, :, 0]


def box_losses(
    stage: Stage, x: Sequence[Tensor], sampled: Sampled, truth: GroundTruth, cfg: ConfigDict
) -> tuple[dict[str, Tensor], Tensor]:
    """The losses, and each box's deltas: for its object's class, or else for its likeliest."""
    _, head = stage
    rows = Rows(sampled.valid)
    logits, deltas = box_outputs(stage, x, sampled.boxes, rows)
    labels = truth.labels.gather(1, sampled.objects)
    deltas = deltas_of(deltas, labels.where(sampled.positive, logits[..., :-1].argmax(2)))
    logits, positive = rows.take(logits), rows.take(sampled.positive)
    labels = rows.take(labels).where(positive, head.num_classes)
    sums = dict(
        loss_cls=class_loss_sum(head, logits, labels, rows, positive, cfg.pos_weight),
        acc=100 * rows.sum(logits.argmax(1) == labels),
        loss_bbox=box_loss_sum(head, deltas, sampled, truth),
    )
    count = rows.count()
    return {name: total / count for name, total in sums.items()}, deltas


def mask_logits(stage: Stage, x: Sequence[Tensor], rois: Tensor, labels: Tensor) -> Tensor:
    """The (R, H, W) logits of each RoI's own class."""
    extractor, head = stage
    return head.forward_for_labels(extractor(x[: extractor.num_inputs], rois), labels)


def mask_loss(
    stage: Stage, x: Sequence[Tensor], sampled: Sampled, truth: GroundTruth, cfg: ConfigDict
) -> Tensor:
    """The mean cross-entropy over the positives' masks."""
    _, head = stage
    assert truth.masks is not None
    rows = Rows(sampled.positive)
    rois = rows.rois(sampled.boxes)
    with _padding_left_out(head, rows):
        logits = mask_logits(stage, x, rois, rows.take(truth.labels.gather(1, sampled.objects)))
    numbers = rois[:, 0].long() * truth.valid.shape[1] + rows.take(sampled.objects)
    size = to_2tuple(cfg.mask_size)
    targets = mask_targets(
        truth.masks, numbers.where(rows.valid, -1), rois[:, 1:], truth.canvas, size
    )
    if not cfg.get("soft_mask_target"):
        targets = (targets >= 0.5).float()
    losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return rows.sum(losses) / rows.count() * (head.loss_mask.loss_weight / (size[0] * size[1]))


@contextmanager
def _padding_left_out(head: nn.Module, rows: Rows) -> Iterator[None]:
    """Keep the padding out of the statistics of a head's batch norms."""
    norms: list[Any] = batch_norms(head) if rows.has_padding else []
    norms = [norm for norm in norms if norm.training or not norm.track_running_stats]
    for norm in norms:
        norm.forward = partial(masked_batch_norm, norm, rows.valid)
    try:
        yield
    finally:
        for norm in norms:
            del norm.forward
