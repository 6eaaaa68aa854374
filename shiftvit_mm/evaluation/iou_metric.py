"""mmseg's IoU metric, with exact counts."""

import torch
from mmseg.evaluation import IoUMetric as StockIoUMetric
from torch import Tensor

from ..registry import METRICS


@METRICS.register_module()
class IoUMetric(StockIoUMetric):
    """Counts pixels in one pass and in float64. mmseg's float32 is inexact past 2**24."""

    @staticmethod
    def intersect_and_union(
        pred_label: Tensor, label: Tensor, num_classes: int, ignore_index: int
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        # Unlabelled pixels go to an extra row of the confusion matrix.
        pairs = label.int().masked_fill(label == ignore_index, num_classes)
        pairs.mul_(num_classes).add_(pred_label.int())
        counts = torch.bincount(pairs.flatten(), minlength=(num_classes + 1) * num_classes)
        confusion = counts.view(num_classes + 1, num_classes)[:-1].cpu().double()
        both, predicted, labelled = confusion.diag(), confusion.sum(0), confusion.sum(1)
        return both, predicted + labelled - both, predicted, labelled
