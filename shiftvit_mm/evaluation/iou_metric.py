"""mmseg's IoU metric, with exact counts."""

from typing import Any

import torch
from mmseg.evaluation import IoUMetric as StockIoUMetric
from torch import Tensor

from ..ops.transfers import to_host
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

    def evaluate(self, size: int) -> dict[str, float]:
        """The counts leave the device here, all at once."""
        self.results: list[Any] = [
            tuple(row) for row in to_host([torch.stack(row) for row in self.results])
        ]
        return super().evaluate(size)

    def compute_metrics(self, results: list[tuple[Tensor, ...]]) -> dict[str, float]:
        # Only here, since not every device has float64.
        results = [tuple(counts.double() for counts in row) for row in results]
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
        confusion = pixel_confusion(pred_label, label, num_classes, ignore_index)
        both, predicted, labelled = confusion.diagonal().clone(), confusion.sum(0), confusion.sum(1)
        return both, predicted + labelled - both, predicted, labelled


def pixel_confusion(predicted: Tensor, truth: Tensor, class_count: int, ignored: int) -> Tensor:
    """Count the pixels by true and by predicted label. The counts stay on the labels' device."""
    # Unlabelled pixels go to one bin past the confusion matrix.
    cells = class_count**2
    pairs = (truth.long() * class_count).add_(predicted.long())
    pairs = pairs.masked_fill_(truth == ignored, cells).clamp_(max=cells).flatten()
    # `bincount` would wait for the device, to learn the largest value.
    counts = pairs.new_zeros(cells + 1).scatter_add_(0, pairs, pairs.new_ones(1).expand_as(pairs))
    return counts[:cells].view(class_count, class_count)
