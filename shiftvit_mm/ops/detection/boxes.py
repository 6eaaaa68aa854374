"""Anchors, box deltas and GIoU, with no branch on a size or a value. Boxes are (..., 4) corners."""

import math
from typing import Any

import torch
from torch import Tensor

from ..transfers import send

_MAX_LOG_RATIO = math.log(1000 / 16)


def grid_points(strides: tuple[int, int], height: int, width: int, device: torch.device) -> Tensor:
    """Where each pixel of a map lies in the image, as (H * W, 2): x and y."""
    x = torch.arange(width, device=device)[None, :] * strides[0]
    y = torch.arange(height, device=device)[:, None] * strides[1]
    return torch.stack(torch.broadcast_tensors(x, y), dim=-1).reshape(-1, 2).float()


def anchors_at(points: Tensor, base_anchors: Tensor) -> Tensor:
    """Each of the (B, 4) base anchors around each point, as (P * B, 4)."""
    return (points.repeat(1, 2)[:, None] + send(base_anchors, points.device)).reshape(-1, 4)


def delta2bbox(coder: Any, priors: Tensor, deltas: Tensor, limits: Tensor | None = None) -> Tensor:
    """Move boxes as mmdet's `DeltaXYWHBBoxCoder` does, within `limits`: w, h, w, h."""
    means, stds = send([coder.means, coder.stds], deltas.device, torch.float32)
    deltas = deltas * stds + means
    centres, sizes = _centres_and_sizes(priors)
    centres = centres + sizes * deltas[..., :2]
    halves = sizes * deltas[..., 2:].clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp() * 0.5
    boxes = torch.cat([centres - halves, centres + halves], dim=-1)
    return boxes if limits is None else torch.minimum(boxes.clamp(min=0), limits)


def bbox2delta(coder: Any, priors: Tensor, boxes: Tensor) -> Tensor:
    """The deltas for which `delta2bbox` gives `boxes`."""
    means, stds = send([coder.means, coder.stds], boxes.device, torch.float32)
    (start, scale), (centres, sizes) = _centres_and_sizes(priors), _centres_and_sizes(boxes)
    return (torch.cat([(centres - start) / scale, (sizes / scale).log()], dim=-1) - means) / stds


def generalized_iou(boxes: Tensor, others: Tensor, eps: float) -> Tensor:
    """The GIoU of each pair. mmdet's own uploads `eps`, which makes the host wait."""
    lower, upper = torch.minimum(boxes, others), torch.maximum(boxes, others)
    overlap = _area((lower[..., 2:] - upper[..., :2]).clamp(min=0))
    hull = _area((upper[..., 2:] - lower[..., :2]).clamp(min=0)).clamp(min=eps)
    first, second = (_area(each[..., 2:] - each[..., :2]) for each in (boxes, others))
    union = (first + second - overlap).clamp(min=eps)
    return overlap / union - (hull - union) / hull


def _area(sizes: Tensor) -> Tensor:
    return sizes[..., 0] * sizes[..., 1]  # The gradient of `prod` waits for the device.


def _centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) * 0.5, boxes[..., 2:] - boxes[..., :2]
