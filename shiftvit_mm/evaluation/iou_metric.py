"""mmseg's IoU metric, with exact counts."""

from mmseg.evaluation import IoUMetric as StockIoUMetric
from torch import Tensor

from ..registry import METRICS


@METRICS.register_module()
class IoUMetric(StockIoUMetric):
    """Counts pixels in one pass and in float64. mmseg's float32 is inexact past 2**24.

    It takes the arguments of mmseg's `IoUMetric`.
    """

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
