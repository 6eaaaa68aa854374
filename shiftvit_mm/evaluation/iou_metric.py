"""mmseg's IoU metric, with exact counts."""

from typing import Any

import torch
from mmseg.evaluation import IoUMetric as StockIoUMetric
from torch import Tensor

from ..registry import METRICS
from .report.analyzer import distinct_names


@METRICS.register_module()
class IoUMetric(StockIoUMetric):
    """Counts pixels in one pass and in float64. mmseg's float32 is inexact past 2**24.

    Args:
        classwise: Whether to return the IoU of each class that occurs too.
        **options: Those of mmseg's `IoUMetric`.
    """

    def __init__(self, classwise: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.classwise = classwise

    def compute_metrics(self, results: list[tuple[Tensor, ...]]) -> dict[str, float]:
        metrics = super().compute_metrics(results)
        if self.classwise and results:
            both, union = (
                torch.stack([row[column] for row in results]).sum(0) for column in (0, 1)
            )
            names = distinct_names(self.dataset_meta["classes"])
            for label in union.nonzero().flatten().tolist():
                metrics[f"IoU/{names[label]}"] = round(100 * float(both[label] / union[label]), 2)
        return metrics

    @staticmethod
    def intersect_and_union(
        pred_label: Tensor, label: Tensor, num_classes: int, ignore_index: int
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        confusion = pixel_confusion(pred_label, label, num_classes, ignore_index).double()
        both, predicted, labelled = confusion.diag(), confusion.sum(0), confusion.sum(1)
        return both, predicted + labelled - both, predicted, labelled


def pixel_confusion(predicted: Tensor, truth: Tensor, class_count: int, ignored: int) -> Tensor:
    """Count the pixels by true and by predicted label. The counts are on the CPU."""
    # Unlabelled pixels go to one bin past the confusion matrix.
    cells = class_count**2
    pairs = (truth.int() * class_count).add_(predicted.int())
    counts = pairs.masked_fill_(truth == ignored, cells).flatten().bincount(minlength=cells)
    return counts[:cells].view(class_count, class_count).cpu()
