"""The public datasets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..data.corpus import TRAINED
from ..tasks import CLASSIFICATION, DETECTION, SEGMENTATION, TaskSpec

# The data check drops unreadable files, and a few less to train on change no figure.
_MIN_TRAIN_FRACTION = 0.999


@dataclass(frozen=True)
class Dataset:
    """`standard` is the name by which the data check recognises it, if it does."""

    name: str
    title: str
    task: TaskSpec
    standard: str | None
    classes: int
    images: Mapping[str, int]

    def is_complete(self, report: Mapping[str, Any]) -> bool:
        """Whether a data check found all of this dataset, in the splits that it read."""
        found = report["images"]
        copies = sum(f["count"] for f in report.get("dropped", ()) if f["reason"] == TRAINED)
        training = found.get("train", self.images["train"]) / self.images["train"]
        return (
            (self.standard is None or f"({self.standard})" in report.get("layout", ""))
            and not report.get("held_out")
            and len(report["classes"]) == self.classes
            and found.get("val", 0) + copies == self.images["val"]
            and _MIN_TRAIN_FRACTION <= training <= 1
        )


IMAGENET = Dataset(
    "imagenet", "ImageNet-1k", CLASSIFICATION, "ImageNet", 1000, dict(train=1281167, val=50000)
)
COCO = Dataset("coco", "COCO", DETECTION, "COCO", 80, dict(train=118287, val=5000))
ADE20K = Dataset("ade20k", "ADE20K", SEGMENTATION, "ADE20K", 150, dict(train=20210, val=2000))
CIFAR100 = Dataset("cifar100", "CIFAR-100", CLASSIFICATION, None, 100, dict(train=50000, val=10000))
DATASETS = (IMAGENET, COCO, ADE20K, CIFAR100)
