import torch
from hypothesis import given
from hypothesis import strategies as st
from mmseg.evaluation import IoUMetric as StockIoUMetric

from shiftvit_mm.evaluation.iou_metric import IoUMetric


@given(st.integers(2, 255), st.integers(0, 2**32))
def test_counts_equal_mmseg_s(class_count, seed):
    generator = torch.Generator().manual_seed(seed)
    predicted, truth = torch.randint(class_count, (2, 20, 30), generator=generator)
    predicted[:2], truth[:5], truth[5:9] = 255, 255, predicted[5:9]
    ours, stock = (
        torch.stack(metric.intersect_and_union(predicted, truth, class_count, 255))
        for metric in (IoUMetric, StockIoUMetric)
    )
    assert ours.tolist() == stock.tolist()
