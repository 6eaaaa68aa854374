"""Segmentation: the dataset, and how a config is fitted to it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from mmengine import Config

from ..errors import UserError
from ..models.tiling.label_maps import blend_label_maps
from ..registry import DATASETS, TRANSFORMS
from ..utils.config import metrics_in, path_in, type_of
from .corpus import Sample
from .dataset import CorpusDataset
from .formats.mask_folders import MaskCorpus
from .formats.mask_values import IGNORED
from .source import Location
from .tile_crops import classes_by_area, with_label_map_crop
from .tiles import TileSpec

_METRIC_OPTIONS = ("iou_metrics", "beta", "nan_to_num", "output_dir", "prefix", "classwise")


def _region_sizes(corpus: MaskCorpus, sample: Sample) -> list[float]:
    """Four times the area over the outline, for each class but the commonest: a square's side."""
    labels, sizes = corpus.coding.read(sample.target), []
    for label in classes_by_area(labels)[1:]:
        region = labels == label
        outline = sum(np.count_nonzero(np.diff(region, axis=axis)) for axis in (0, 1))
        sizes.append(float(4 * np.count_nonzero(region) / outline))
    return sizes


TILES = TileSpec(
    object_sizes=_region_sizes,
    measured_images=16,
    with_crop=with_label_map_crop,
    stitch=blend_label_maps,
)


@DATASETS.register_module()
class SegmentationDataset(CorpusDataset):
    """Images with label maps. It takes the arguments of `CorpusDataset`."""

    default_format = "mask_folders"
    tiles = TILES

    def swap_label_loader(self, step: dict[str, Any]) -> None:
        step.clear()
        step["type"] = "shiftvit_mm.LoadMask"

    def load_metainfo(self, corpus: MaskCorpus, split: str, classes: list[str]) -> dict[str, Any]:
        matched = {old: new for old, new in enumerate(self.labels) if new >= 0}
        labels = {code: matched.get(old, IGNORED) for code, old in corpus.coding.labels.items()}
        self.coding = replace(corpus.coding, labels=labels)
        self.reduce_zero_label = corpus.standard == "ADE20K"
        return {}

    def annotations(self, sample: Sample) -> dict[str, Any]:
        return dict(
            # Painted outlines have no file of their own.
            seg_map_path=sample.target if isinstance(sample.target, str) else sample.path,
            mask_source=sample.target,
            mask_coding=self.coding,
            reduce_zero_label=self.reduce_zero_label,
            seg_fields=[],
        )


@TRANSFORMS.register_module()
class LoadMask:
    """Reads a mask of any kind as one label for each pixel."""

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        results["gt_seg_map"] = results.pop("mask_coding").read(results.pop("mask_source"))
        results["seg_fields"].append("gt_seg_map")
        return results


def stock_location(dataset: Mapping[str, Any]) -> Location | None:
    prefix = dataset.get("data_prefix") or {}
    is_known = type_of(dataset) in ("ADE20KDataset", "BaseSegDataset", "PascalVOCDataset")
    is_plain = not any(map(dataset.get, ("img_suffix", "seg_map_suffix", "reduce_zero_label")))
    if not (is_known and is_plain and prefix.get("seg_map_path")) or "ignore_index" in dataset:
        return None
    listing = path_in(dataset, dataset["ann_file"]) if dataset.get("ann_file") else ""
    images, masks = (path_in(dataset, prefix.get(key)) for key in ("img_path", "seg_map_path"))
    return Location(images, masks, listing)


def replaces_metric(metric: Mapping[str, Any]) -> bool:
    scores = type_of(metric) == "IoUMetric" and not metric.get("format_only")
    return scores and metric.get("ignore_index", IGNORED) == IGNORED


def fit_config(cfg: Config, corpus: MaskCorpus, datasets: dict[str, dict[str, Any]]) -> list[str]:
    if type_of(cfg.model) == "DepthEstimator":
        raise UserError(
            "A DepthEstimator learns from depth maps, and the data has classes. Leave out --data, "
            "and name a depth dataset in the config."
        )
    for name in datasets.keys() - {"train"}:
        metrics = metrics_in(cfg.get(f"{name}_evaluator"))
        stock = next((metric for metric in metrics if type_of(metric) == "IoUMetric"), {})
        options = {key: stock[key] for key in stock if key in _METRIC_OPTIONS}
        cfg[f"{name}_evaluator"] = dict(type="shiftvit_mm.IoUMetric", **options)
    if corpus.standard == "ADE20K":
        return ["Label 0 is unlabelled, as everywhere in ADE20K."]
    return []
