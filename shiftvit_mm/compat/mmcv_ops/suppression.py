"""Soft-NMS and NMS that reports its groups. Both are sequential, so mmcv runs them on the CPU."""

import numpy as np
import torch
from torch import Tensor

from .precision import at_least_float32

_NAIVE, _LINEAR, _GAUSSIAN = range(3)


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    out: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Take the best box, lower the scores of those that overlap it, and repeat.

    Args:
        boxes: (N, 4) corners.
        scores: (N,) scores.
        out: (N, 5), whose first rows receive the kept boxes and their new scores.
        iou_threshold: The overlap from which the naive and linear methods lower a score.
        sigma: The width of the Gaussian method.
        min_score: A box is dropped once its score is lower.
        method: The factor on a score: 0 for zero, 1 for 1 - IoU, 2 for exp(-IoU ** 2 / sigma).
        offset: 1 if a box includes its last pixel, or else 0.

    Returns:
        The indices of the kept boxes, best first.
    """
    corners, current = _to_numpy(boxes).T.copy(), _to_numpy(scores).copy()
    corners[2:] += offset
    remaining, order = np.arange(len(current)), []
    while len(remaining):
        best = remaining[current[remaining].argmax()]
        order.append(best)
        remaining = remaining[remaining != best]
        iou = _iou(corners[:, best], corners.take(remaining, axis=1))
        if method == _GAUSSIAN:
            current[remaining] *= np.exp(-(iou**2) / sigma)
        else:
            current[remaining] *= np.where(iou < iou_threshold, 1, (1 - iou) * (method == _LINEAR))
        remaining = remaining[current[remaining] >= min_score]
    kept = torch.tensor(order, dtype=torch.long)
    out[: len(kept), :4], out[: len(kept), 4] = boxes[kept], torch.from_numpy(current)[kept]
    return kept


def nms_match(detections: Tensor, iou_threshold: float) -> list[list[int]]:
    """The index of each box that NMS keeps, followed by those of the boxes that it suppresses.

    Args:
        detections: (N, 5) corners and scores.
        iou_threshold: The overlap from which a box is suppressed.
    """
    columns = _to_numpy(detections).T
    remaining, groups = np.argsort(-columns[4], kind="stable"), []
    while len(remaining):
        matched = _iou(columns[:4, remaining[0]], columns[:4, remaining]) >= iou_threshold
        matched[0] = True  # A box without area does not overlap itself.
        groups.append(remaining[matched].tolist())
        remaining = remaining[~matched]
    return groups


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return at_least_float32(tensor.detach()).numpy()


def _iou(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The overlap of one box with (4, N) others."""
    sides = np.minimum(box[2:, None], others[2:]) - np.maximum(box[:2, None], others[:2])
    shared = sides.clip(min=0).prod(0)
    union = (box[2:] - box[:2]).prod() + (others[2:] - others[:2]).prod(0) - shared
    return shared / np.maximum(union, np.finfo(union.dtype).tiny)
