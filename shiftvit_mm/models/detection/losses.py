"""The terms that the RPN's loss and the box head's share."""

from typing import Any

from mmdet import models as stock
from mmdet.models.task_modules import DeltaXYWHBBoxCoder
from torch import Tensor

from ...ops.detection.boxes import bbox2delta, delta2bbox, generalized_iou
from ...ops.detection.rows import Rows
from .padded import GroundTruth
from .sampling import Sampled

_BOX_LOSSES = (stock.L1Loss, stock.SmoothL1Loss, stock.GIoULoss)


def has_plain_coder(head: Any) -> bool:
    """Whether `delta2bbox` decodes as the head's coder does."""
    coder = head.bbox_coder
    return (
        type(coder) is DeltaXYWHBBoxCoder
        and coder.clip_border
        and not (coder.add_ctr_clamp or coder.use_box_type)
    )


def has_plain_losses(head: Any) -> bool:
    """Whether both of the head's losses are means of one term for each box."""
    return (
        type(head.loss_cls) is stock.CrossEntropyLoss
        and type(head.loss_bbox) in _BOX_LOSSES
        and head.loss_cls.reduction == head.loss_bbox.reduction == "mean"
    )


def class_loss_sum(
    head: Any, logits: Tensor, targets: Tensor, rows: Rows, positive: Tensor, pos_weight: float
) -> Tensor:
    """The sum over the valid ones of R rows. `positive` is (R,)."""
    losses = head.loss_cls(logits, targets, reduction_override="none").flatten()
    return rows.sum(losses.where(~positive, losses * pos_weight) if pos_weight > 0 else losses)


def box_loss_sum(head: Any, deltas: Tensor, sampled: Sampled, truth: GroundTruth) -> Tensor:
    """The sum over the positives, given (N, S, 4) deltas for the sampled boxes."""
    rows = Rows(sampled.positive)
    deltas, priors = rows.take(deltas), rows.take(sampled.boxes)
    targets = rows.take(truth.boxes.take_along_dim(sampled.objects[..., None], 1))
    if head.reg_decoded_bbox:
        deltas = delta2bbox(head.bbox_coder, priors, deltas)
    else:
        # A NaN among the padding would reach the gradient, though not the loss.
        targets = bbox2delta(head.bbox_coder, priors, targets).where(rows.valid[:, None], 0)
    loss = head.loss_bbox
    if type(loss) is stock.GIoULoss:
        return loss.loss_weight * rows.sum(1 - generalized_iou(deltas, targets, loss.eps))
    return rows.sum(loss(deltas, targets, reduction_override="none"))
