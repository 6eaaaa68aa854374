"""Compare an ONNX file's detections with those of mmdet's own prediction."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..inference.classes import Classes
from ..inference.detection import SPEC, Detections

# Rounding can tip a near tie in NMS or at a cut-off, and so swap one object for another.
_TIED_FRACTION = 0.05


def detections_difference(
    model: Any, padded: Tensor, images: Tensor, threshold: float, actual: Sequence[np.ndarray]
) -> float:
    """Pair each object with its closest match, and return the worst distance but for a few ties."""
    height, width = images.shape[2:]
    expected = _predict(model, padded, height, width, threshold)
    boxes, scores, labels, *masks = actual
    if not len(expected) or not len(scores):
        return 0.0 if len(expected) == len(scores) else float("inf")
    distances = np.maximum(
        np.abs(expected.boxes[:, None] - boxes).max(2) / max(height, width),
        np.abs(expected.scores[:, None] - scores),
    )
    distances[expected.labels[:, None] != labels] = np.inf
    errors, matches = distances.min(1), distances.argmin(1)
    if (expected_masks := expected.masks) is not None:
        cut = model.test_cfg.rcnn.mask_thr_binary
        for index, match in enumerate(matches):
            pasted = _paste(masks[0][match], expected.boxes[index], height, width)
            misplaced = np.abs(pasted - cut)[(pasted >= cut) != expected_masks[index]]
            errors[index] = max(errors[index], misplaced.max(initial=0))
    both_ways = errors, distances.min(0)
    return float(np.max([np.quantile(e, 1 - _TIED_FRACTION, method="higher") for e in both_ways]))


def _predict(model: Any, padded: Tensor, height: int, width: int, threshold: float) -> Detections:
    from mmdet.structures import DetDataSample

    shape = height, width
    sample = DetDataSample(metainfo=dict(img_shape=shape, ori_shape=shape, scale_factor=(1, 1)))
    cfg = model.roi_head.test_cfg
    usual, cfg.score_thr = cfg.score_thr, threshold
    try:
        (sample,) = model.predict(padded, [sample])
    finally:
        cfg.score_thr = usual
    classes = Classes.from_meta({}, SPEC.class_count(model))
    return Detections.from_sample(np.empty((*shape, 3), np.uint8), classes, sample)


def _paste(mask: np.ndarray, box: np.ndarray, height: int, width: int) -> np.ndarray:
    left, top, right, bottom = box.tolist()
    x = (torch.arange(width) + 0.5 - left) / (right - left) * 2 - 1
    y = (torch.arange(height) + 0.5 - top) / (bottom - top) * 2 - 1
    grid = torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1).nan_to_num(0, 0, 0)
    pasted = F.grid_sample(torch.from_numpy(mask)[None, None], grid[None], align_corners=False)
    return pasted[0, 0].numpy()
