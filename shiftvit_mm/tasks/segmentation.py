"""Semantic segmentation, through mmseg."""

from typing import Any

import torch
from mmengine.structures import PixelData

from ..data import segmentation as data
from ..data import shapes, sheet
from ..data.spec import DataSpec
from ..engine.spec import TrainingSpec
from ..evaluation.main_metrics import Metric
from ..evaluation.report.segmentation import SegmentationAnalyzer
from ..export.segmentation import SegmentorGraph
from ..inference import segmentation as inference
from .spec import Demo, Size, TaskSpec, Workload

_SWIN_T = "swin/swin-tiny-patch4-window7-in1k-pre_upernet_8xb2-160k_ade20k-512x512.py"


def _label_image(size: Size) -> Any:
    from mmseg.structures import SegDataSample

    labels = torch.randint(2, (1, *size), generator=torch.Generator().manual_seed(0))
    return SegDataSample(gt_sem_seg=PixelData(data=labels))


SEGMENTATION = TaskSpec(
    short_name="seg",
    library="mmseg",
    data=DataSpec(
        task="segmentation",
        dataset=data.SegmentationDataset,
        stock_location=data.stock_location,
        replaces_metric=data.replaces_metric,
        fit_config=data.fit_config,
        imports=(data.__name__, "shiftvit_mm.evaluation.iou_metric"),
        draw_labels=sheet.draw_mask,
    ),
    training=TrainingSpec(
        (Metric("mIoU", "mIoU"), Metric("mIoU(ms+flip)", "mIoU", multi_scale=True)),
        SegmentationAnalyzer,
    ),
    inference=inference.SPEC,
    export_graph=SegmentorGraph,
    demo=Demo("quick/upernet", 500, 400, shapes.write_masks),
    workload=Workload(
        stock_config=_SWIN_T, label_image=_label_image, size=(512, 2048), quick_size=(128, 128)
    ),
    quick_config="quick/upernet",
    quick_model_keys=("data_preprocessor",),
)
