"""Object detection and instance segmentation, through mmdet."""

from typing import Any

from ..data import detection as data
from ..data import shapes, sheet
from ..data.spec import DataSpec
from ..engine.spec import TrainingSpec
from ..evaluation.main_metrics import Metric
from ..evaluation.report.detection import DetectionAnalyzer
from ..export.graph import Graph
from ..inference import detection as inference
from . import detection_workload as workload
from .spec import Demo, TaskSpec, Workload


def _export_graph(model: Any) -> Graph:
    from ..export.detection import DetectorGraph  # It imports torchvision, which takes a second.

    return DetectorGraph(model)


DETECTION = TaskSpec(
    short_name="det",
    library="mmdet",
    data=DataSpec(
        task="detection",
        dataset=data.DetectionDataset,
        stock_location=data.stock_location,
        replaces_metric=data.replaces_metric,
        fit_config=data.fit_config,
        imports=(
            data.__name__,
            "shiftvit_mm.data.object_masks",
            "shiftvit_mm.evaluation.coco_metric",
        ),
        draw_labels=sheet.draw_objects,
        counted="objects",
    ),
    training=TrainingSpec(
        (Metric("box AP", "coco/bbox_mAP", 100), Metric("mask AP", "coco/segm_mAP", 100)),
        DetectionAnalyzer,
    ),
    inference=inference.SPEC,
    export_graph=_export_graph,
    # A detector's own outputs vary in number.
    entropy_features=lambda model, images: model.extract_feat(images),
    demo=Demo("quick/mask_rcnn_shapes", 800, 600, shapes.write_coco),
    workload=Workload(
        stock_config="swin/mask-rcnn_swin-t-p4-w7_fpn_1x_coco.py",
        label_image=workload.label_image,
        size=(800, 1280),
        quick_size=(160, 256),
        forward=workload.forward,
        fix_work=workload.fix_proposals,
    ),
    quick_config="quick/mask_rcnn",
    quick_model_keys=("test_cfg",),
)
