"""mmdet and mmseg import `mmcv._ext`, which only a compiled mmcv has.

The stand-in follows the extension's calling convention: results go into the tensors passed in.
"""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import UserError

_EXTENSION = "mmcv._ext"
_AVERAGE_POOLING = 1


def supply_missing_extension(mmcv: ModuleType) -> None:
    if find_spec(_EXTENSION) is None:
        sys.modules[_EXTENSION] = _StandIn()


def has_compiled_extension() -> bool:
    spec = find_spec(_EXTENSION)
    return spec is not None and spec.loader is not None


def _refuse(op: str) -> NoReturn:
    raise UserError(
        f"This model needs mmcv's compiled op {op}, which mmcv-lite lacks. Install full mmcv 2.1.0 "
        "in its place: https://mmcv.readthedocs.io/en/latest/get_started/installation.html"
    )


def _at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _focal_loss(
    logits: Tensor, labels: Tensor, weight: Tensor, gamma: float, alpha: float
) -> Tensor:
    # The background label equals the class count, and so matches no column.
    positive = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    margin = torch.where(positive, logits, -logits)
    balance = torch.where(positive, alpha, 1 - alpha)
    loss = -balance * torch.exp(gamma * F.logsigmoid(-margin)) * F.logsigmoid(margin)
    return loss * weight[labels, None] if weight.numel() else loss


class _StandIn(ModuleType):
    def __init__(self) -> None:
        super().__init__(_EXTENSION)
        # With no loader, mmengine still reports that full mmcv is absent.
        self.__spec__ = ModuleSpec(_EXTENSION, loader=None)

    def __getattr__(self, op: str) -> Callable[..., NoReturn]:
        if op.startswith("_"):
            raise AttributeError(op)
        return lambda *args, **kwargs: _refuse(op)

    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        from torchvision.ops import nms

        boxes = _at_least_float32(boxes)
        if offset:
            boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
        return nms(boxes, scores.to(boxes.dtype), iou_threshold)

    @staticmethod
    def roi_align_forward(
        features: Tensor, rois: Tensor, output: Tensor, *argmax: Tensor, **pooling: Any
    ) -> None:
        from torchvision.ops import roi_align

        if pooling["pool_mode"] != _AVERAGE_POOLING:
            _refuse("roi_align with pool_mode='max'")
        features = _at_least_float32(features)
        output.copy_(
            roi_align(
                features,
                rois.to(features.dtype),
                (pooling["aligned_height"], pooling["aligned_width"]),
                pooling["spatial_scale"],
                pooling["sampling_ratio"],
                pooling["aligned"],
            )
        )

    @staticmethod
    def roi_align_backward(
        grad: Tensor, rois: Tensor, argmax_y: Tensor, argmax_x: Tensor, out: Tensor, **pooling: Any
    ) -> None:
        grad = _at_least_float32(grad)
        out.copy_(
            torch.ops.torchvision._roi_align_backward(
                grad,
                rois.to(grad.dtype),
                pooling["spatial_scale"],
                pooling["aligned_height"],
                pooling["aligned_width"],
                *out.shape,
                pooling["sampling_ratio"],
                pooling["aligned"],
            )
        )

    @staticmethod
    def sigmoid_focal_loss_forward(
        logits: Tensor, labels: Tensor, weight: Tensor, out: Tensor, gamma: float, alpha: float
    ) -> None:
        out.copy_(_focal_loss(_at_least_float32(logits), labels, weight, gamma, alpha))

    @staticmethod
    def sigmoid_focal_loss_backward(
        logits: Tensor, labels: Tensor, weight: Tensor, out: Tensor, gamma: float, alpha: float
    ) -> None:
        with torch.enable_grad():
            logits = _at_least_float32(logits).detach().requires_grad_()
            loss = _focal_loss(logits, labels, weight, gamma, alpha).sum()
        out.copy_(torch.autograd.grad(loss, logits)[0])
