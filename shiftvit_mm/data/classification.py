"""Classification: the dataset, and how a config is fitted to it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from ..errors import UserError
from ..registry import DATASETS
from ..utils.config import metrics_in, path_in, type_of
from .corpus import Corpus, Sample
from .dataset import CorpusDataset
from .source import Location

_CIFAR_SIZE = 32


@DATASETS.register_module()
class ClassificationDataset(CorpusDataset):
    """Images with one label each. It takes the arguments of `CorpusDataset`."""

    default_format = "class_folders"

    @staticmethod
    def task_choices(corpus: Corpus) -> dict[str, Any]:
        # ImageNet's photos have their subject in the middle. Others may have it anywhere.
        return dict(whole_image=corpus.standard != "ImageNet")

    def annotations(self, sample: Sample) -> dict[str, Any]:
        return dict(gt_label=self.labels[sample.labels[0]])


def stock_location(dataset: Mapping[str, Any]) -> Location | None:
    split = dataset.get("split") or ""
    is_known = type_of(dataset) in ("ImageNet", "CustomDataset") and "extensions" not in dataset
    if not is_known or split == "test" or not dataset.get("with_label", True):
        return None
    prefix = dataset.get("data_prefix") or split
    images = path_in(dataset, prefix if isinstance(prefix, str) else prefix.get("img_path"))
    labels = path_in(dataset, dataset.get("ann_file") or f"meta/{split}.txt")
    return Location(images, labels if dataset.get("ann_file") or Path(labels).is_file() else "")


def replaces_metric(metric: Mapping[str, Any]) -> bool:
    return type_of(metric) == "Accuracy"


def fit_config(cfg: Config, corpus: Corpus, datasets: dict[str, dict[str, Any]]) -> list[str]:
    if type_of(cfg.model) == "ImageToImageRetriever":
        raise UserError(
            "A retriever searches a gallery of images and predicts no class. Use an "
            "ImageClassifier, or train it with `shiftvit-mm run mmpretrain::train.py CONFIG`."
        )
    _read_from_files(
        [dataset["pipeline"] for dataset in datasets.values() if "pipeline" in dataset]
    )
    notes = []
    for key in (f"{name}_evaluator" for name in datasets):
        if any(type_of(metric).startswith("VOC") for metric in metrics_in(cfg.get(key))):
            cfg[key] = dict(type="Accuracy", topk=(1,))
            notes = ["Each image has one class, so accuracy replaces the config's VOC metrics."]
    return notes


def _read_from_files(pipelines: list[list[dict[str, Any]]]) -> None:
    """CIFAR and MNIST come as arrays of one size, so their recipes need not load or resize."""
    for steps in pipelines:
        if not any(type_of(step).startswith("Load") for step in steps):
            is_resized = any("Resize" in type_of(step) for step in steps)
            resize = [] if is_resized else [dict(type="Resize", scale=(_CIFAR_SIZE, _CIFAR_SIZE))]
            steps[:0] = [dict(type="LoadImageFromFile"), *resize]
