"""mmdet's `MaxIoUAssigner` and `RandomSampler`, for a whole padded batch at once."""

from typing import Any, NamedTuple

import torch
from mmdet.models.task_modules import BboxOverlaps2D, MaxIoUAssigner, RandomSampler
from torch import Tensor

from ...ops.detection.matching import match_boxes
from .padded import GroundTruth


class Sampled(NamedTuple):
    """The candidates that each image trains on, in S slots: positives, negatives, padding.

    Attributes:
        boxes: (N, S, 4).
        places: (N, S), each one's place among the candidates, or for an added object, negative.
        objects: (N, S), the object of each positive.
        positive: (N, S) booleans.
        valid: (N, S), false for the padding.
    """

    boxes: Tensor
    places: Tensor
    objects: Tensor
    positive: Tensor
    valid: Tensor

    def first(self, slots: int) -> "Sampled":
        return Sampled(*(part[:, :slots] for part in self))


def can_sample(assigner: Any, sampler: Any) -> bool:
    """Whether `sample_boxes` does what these two would."""
    return (
        type(assigner) is MaxIoUAssigner
        and type(assigner.iou_calculator) is BboxOverlaps2D
        and assigner.iou_calculator.dtype is None
        and isinstance(assigner.neg_iou_thr, float)
        and assigner.gt_max_assign_all
        and assigner.ignore_iof_thr <= 0
        and assigner.perm_repeat_gt_cfg is None
        and type(sampler) is RandomSampler
    )


def most_positives(sampler: RandomSampler) -> int:
    return int(sampler.num * sampler.pos_fraction)


def sample_boxes(
    assigner: MaxIoUAssigner,
    sampler: RandomSampler,
    boxes: Tensor,
    valid: Tensor,
    truth: GroundTruth,
) -> Sampled:
    """Assign the valid ones of (N, K, 4) candidates to objects, and draw each image's share."""
    objects, positive, negative = _assign(assigner, boxes, valid, truth)
    added = truth.valid.shape[1] if sampler.add_gt_as_proposals else 0
    if added:
        own = torch.arange(added, device=boxes.device).expand_as(truth.valid)
        boxes, objects = torch.cat([truth.boxes, boxes], 1), torch.cat([own, objects], 1)
        positive = torch.cat([truth.valid, positive], 1)
        negative = torch.cat([torch.zeros_like(truth.valid), negative], 1)

    # The highest of some independent keys are a uniform draw without replacement.
    keys = random_keys(positive)
    positives, is_positive = _highest(keys, positive, most_positives(sampler))
    negatives, is_negative = _highest(keys, negative, sampler.num)
    count = is_positive.sum(1, keepdim=True)
    room = sampler.num - count
    if sampler.neg_pos_ub >= 0:
        room = room.minimum((count.clamp(min=1) * sampler.neg_pos_ub).long())
    is_negative &= torch.arange(negatives.shape[1], device=boxes.device) < room

    drawn = torch.cat([is_positive, is_negative], 1)
    order = (~drawn).byte().argsort(dim=1, stable=True)[:, : sampler.num]
    index = torch.cat([positives, negatives], 1).gather(1, order)
    slots = torch.arange(order.shape[1], device=boxes.device)
    return Sampled(
        boxes.take_along_dim(index[..., None], 1),
        index - added,
        objects.gather(1, index),
        slots < count,
        drawn.gather(1, order),
    )


def random_keys(candidates: Tensor) -> Tensor:
    return torch.rand(candidates.shape, device=candidates.device)


def _highest(keys: Tensor, eligible: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The places of the `count` highest eligible keys, and which of those are not mere padding."""
    highest, places = keys.where(eligible, -1).topk(min(count, keys.shape[1]))
    return places, highest >= 0


def _assign(
    assigner: MaxIoUAssigner, boxes: Tensor, valid: Tensor, truth: GroundTruth
) -> tuple[Tensor, Tensor, Tensor]:
    """Each candidate's object, and whether it is a positive, and a negative."""
    min_best_iou = assigner.min_pos_iou if assigner.match_low_quality else None
    iou, objects, is_best = match_boxes(boxes, valid, truth.boxes, truth.valid, min_best_iou)
    has_objects = truth.valid[:, :1]
    positive = ((iou >= assigner.pos_iou_thr) | is_best) & valid & has_objects
    negative = ((iou < assigner.neg_iou_thr) | ~has_objects) & valid & ~positive
    return objects, positive, negative
