"""Classification: the dataset, and how a config is fitted to it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from ..registry import DATASETS
from ..utils.config import entries_in, path_in, type_of
from .corpus import Corpus, Sample
from .dataset import CorpusDataset
from .source import Location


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
    count = len(next(iter(datasets.values())).get("classes") or corpus.classes)
    evaluators = [cfg.get(f"{name}_evaluator") for name in datasets]
    for entry in entries_in([cfg.model.get("head"), evaluators]):
        if "topk" in entry:
            ranks = [entry["topk"]] if isinstance(entry["topk"], int) else entry["topk"]
            entry["topk"] = tuple(rank for rank in ranks if rank < count) or (1,)
    return []
