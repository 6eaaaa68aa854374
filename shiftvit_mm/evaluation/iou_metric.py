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
        # Unlabelled pixels go to one bin past the confusion matrix.
        cells = num_classes**2
        pairs = (label.int() * num_classes).add_(pred_label.int())
        counts = (
            pairs.masked_fill_(label == ignore_index, cells).flatten().bincount(minlength=cells)
        )
        confusion = counts[:cells].view(num_classes, num_classes).cpu().double()
        both, predicted, labelled = confusion.diag(), confusion.sum(0), confusion.sum(1)
        return both, predicted + labelled - both, predicted, labelled
