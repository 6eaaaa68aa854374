"""Image classification, through mmpretrain."""

from typing import Any

from ..data import classification as data
from ..data import shapes, sheet
from ..data.spec import DataSpec
from ..engine.spec import TrainingSpec
from ..evaluation.main_metrics import Metric
from ..evaluation.report.classification import ClassificationAnalyzer
from ..export.classification import ClassifierGraph
from ..inference import classification as inference
from .spec import Demo, Size, TaskSpec, Workload


def _label_image(size: Size) -> Any:
    from mmpretrain.structures import DataSample

    return DataSample(num_classes=1000).set_gt_label(0)


CLASSIFICATION = TaskSpec(
    short_name="cls",
    library="mmpretrain",
    data=DataSpec(
        task="classification",
        dataset=data.ClassificationDataset,
        stock_location=data.stock_location,
        replaces_metric=data.replaces_metric,
        fit_config=data.fit_config,
        imports=(data.__name__,),
        draw_labels=sheet.draw_class,
    ),
    training=TrainingSpec(
        (Metric("Top 1 Accuracy", "accuracy/top1", beside=("accuracy/balanced",)),),
        ClassificationAnalyzer,
    ),
    inference=inference.SPEC,
    export_graph=ClassifierGraph,
    demo=Demo("quick/classifier", 600, 3000, shapes.write_classes),
    workload=Workload(
        stock_config="swin_transformer/swin-tiny_16xb64_in1k.py",
        label_image=_label_image,
        size=(224, 224),
        quick_size=(32, 32),
        batch=64,
    ),
    quick_config="quick/classifier",
    quick_model_keys=("train_cfg",),
)
