"""What takes the place of `mmcv._ext`. As there, results go into the tensors passed in."""

from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import torch
from torch import Tensor

from ...errors import UserError
from . import suppression
from .losses import sigmoid_focal_terms
from .precision import at_least_float32

EXTENSION = "mmcv._ext"
_AVERAGE_POOLING = 1


def refuse(op: str) -> NoReturn:
    """Tell the user that an op is missing, and how to get it.

    Args:
        op: The op's name in mmcv.
    """
    raise UserError(
        f"This model needs mmcv's compiled op {op}, which mmcv-lite lacks. Install full mmcv 2.1.0 "
        "in its place: https://mmcv.readthedocs.io/en/latest/get_started/installation.html"
    )


class FallbackExtension(ModuleType):
    """The module `mmcv._ext`. An op that it lacks raises an error when it is called."""

    softnms = staticmethod(suppression.soft_nms)
    nms_match = staticmethod(suppression.nms_match)

    def __init__(self) -> None:
        super().__init__(EXTENSION)
        # With no loader, mmengine still reports that full mmcv is absent.
        self.__spec__ = ModuleSpec(EXTENSION, loader=None)

    def __getattr__(self, op: str) -> Callable[..., NoReturn]:
        if op.startswith("_"):
            raise AttributeError(op)
        return lambda *args, **kwargs: refuse(op)

    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        from torchvision.ops import nms

        boxes = at_least_float32(boxes)
        if offset:
            boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
        return nms(boxes, scores.to(boxes.dtype), iou_threshold)

    @staticmethod
    def roi_align_forward(
        features: Tensor, rois: Tensor, output: Tensor, *argmax: Tensor, **pooling: Any
    ) -> None:
        from torchvision.ops import roi_align

        if pooling["pool_mode"] != _AVERAGE_POOLING:
            refuse("roi_align with pool_mode='max'")
        features = at_least_float32(features)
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
        grad = at_least_float32(grad)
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
        out.copy_(sigmoid_focal_terms(at_least_float32(logits), labels, weight, gamma, alpha))

    @staticmethod
    def sigmoid_focal_loss_backward(
        logits: Tensor, labels: Tensor, weight: Tensor, out: Tensor, gamma: float, alpha: float
    ) -> None:
        with torch.enable_grad():
            logits = at_least_float32(logits).detach().requires_grad_()
            loss = sigmoid_focal_terms(logits, labels, weight, gamma, alpha).sum()
        out.copy_(torch.autograd.grad(loss, logits)[0])
