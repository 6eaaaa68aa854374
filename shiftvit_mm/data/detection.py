"""Detection: the dataset, and how a config is fitted to it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from mmengine import Config

from ..errors import UserError
from ..models.tiling.objects import merge_objects
from ..registry import DATASETS
from ..utils.config import (
    as_list,
    entries_in,
    metrics_in,
    path_in,
    steps_named,
    switched_pipelines,
    type_of,
)
from .corpus import Corpus, Sample, Split
from .dataset import CorpusDataset
from .detection_limit import COCO_LIMIT, HIGHEST_LIMIT, detection_limit, limit_per_tile
from .formats.coco import DetectionCorpus
from .formats.coco_objects import coco_segmentation
from .other_labels import fit_to_objects
from .source import Location
from .text import list_names
from .tile_crops import with_object_crop
from .tiles import TileSpec

_METRIC_OPTIONS = {"type", "_scope_", "ann_file", "metric", "classwise", "prefix"}

TILES = TileSpec(
    object_sizes=lambda corpus, sample: [
        math.sqrt(box[2] * box[3]) for _, box, crowd, *_ in sample.target if not crowd
    ],
    measured_images=256,
    with_crop=with_object_crop,
    stitch=merge_objects,
    choices_per_tile=lambda corpus, side: dict(max_detections=limit_per_tile(corpus, side)),
)


@DATASETS.register_module()
class DetectionDataset(CorpusDataset):
    """Images with boxes and masks. It takes the arguments of `CorpusDataset`."""

    default_format = "coco"
    tiles = TILES

    @staticmethod
    def task_choices(corpus: Corpus) -> dict[str, Any]:
        return dict(max_detections=min(detection_limit(corpus, *corpus.splits), HIGHEST_LIMIT))

    def swap_label_loader(self, step: dict[str, Any]) -> None:
        step["type"] = "shiftvit_mm.LoadObjects"

    def load_metainfo(
        self, corpus: DetectionCorpus, split: str, classes: list[str]
    ) -> dict[str, Any]:
        return dict(category_ids=corpus.ids_for(split, classes))

    def annotations(self, sample: Sample) -> dict[str, Any]:
        instances = []
        for label, (x, y, width, height), crowd, _, mask in sample.target:
            # As in mmdet, a box under a pixel wide is scored but not trained on.
            if width >= 1 and height >= 1:
                instance = dict(
                    bbox=[x, y, x + width, y + height],
                    bbox_label=self.labels[label],
                    ignore_flag=int(crowd),
                    # Loading masks ignores an object whose mask is empty.
                    mask=coco_segmentation(mask or []),
                )
                instances.append(instance)
        return dict(img_id=sample.image_id, instances=instances)

    def kept_images(self) -> Any:
        return np.flatnonzero(_passes(self.samples, None if self.test_mode else self.filter_cfg))


def _passes(samples: Split, filter_cfg: Mapping[str, Any] | None) -> np.ndarray:
    rules = filter_cfg or {}
    passes = samples.sizes.min(axis=1) >= rules.get("min_size", 0)
    return passes & ~samples.is_empty if rules.get("filter_empty_gt") else passes


def stock_location(dataset: Mapping[str, Any]) -> Location | None:
    prefix = dataset.get("data_prefix") or {}
    if type_of(dataset) != "CocoDataset" or prefix.keys() - {"img"} or dataset.get("proposal_file"):
        return None
    return Location(path_in(dataset, prefix.get("img")), path_in(dataset, dataset.get("ann_file")))


def replaces_metric(metric: Mapping[str, Any]) -> bool:
    kinds = metric.get("metric", "bbox")
    options = {key for key, value in metric.items() if value}
    is_plain = type_of(metric) == "CocoMetric" and options <= _METRIC_OPTIONS
    return is_plain and {*([kinds] if isinstance(kinds, str) else kinds)} <= {"bbox", "segm"}


def fit_config(
    cfg: Config, corpus: DetectionCorpus, datasets: dict[str, dict[str, Any]]
) -> list[str]:
    notes = fit_to_objects(cfg, corpus, is_trained="train" in datasets)
    later = [hook[key] for hook, key in switched_pipelines(cfg)]
    predicts_masks = _predicts_masks(cfg)
    with_masks = predicts_masks and corpus.has_masks
    if predicts_masks and not with_masks:
        _remove_mask_head(cfg)
        notes.append("The data has too few masks: the model learns and is scored on boxes only.")
    for name, dataset in datasets.items():
        loader = [cfg[f"{name}_dataloader"], later if name == "train" else None]
        for step in steps_named("LoadAnnotations", loader):
            # The metric has its own masks, so validation never draws them at full size.
            if step.get("with_mask") and (name != "train" or not with_masks):
                step["with_mask"] = False
            if corpus.has_rle_masks and step.get("poly2mask") is False:
                step["poly2mask"] = True
        if name != "train":
            for metric in metrics_in(cfg.get(f"{name}_evaluator")):
                unused = {key for key in metric if metric[key]} - _METRIC_OPTIONS - {"source"}
                if unused:
                    notes.append(f"{name}_evaluator's {list_names(sorted(unused))}: not used here.")
            cfg[f"{name}_evaluator"] = _evaluator(cfg.get(f"{name}_evaluator"), dataset, with_masks)
    for step in steps_named("LoadAnnotations", cfg.get("tta_pipeline")):
        step["with_mask"] = False
    if (limit := detection_limit(corpus, "val")) > COCO_LIMIT:
        notes.append(f"The metric scores up to {limit:,} detections an image, not {COCO_LIMIT}.")
    if "train" in datasets and "train" in corpus.splits:
        passes = _passes(corpus.splits["train"], datasets["train"].get("filter_cfg"))
        if left_out := int((~passes).sum()):
            notes.append(f"The config's filter_cfg leaves out {left_out} empty or tiny images.")
    return notes


def _predicts_masks(cfg: Config) -> bool:
    if cfg.model.get("panoptic_head"):
        return True
    if cfg.model.get("roi_head"):
        return bool(cfg.model.roi_head.get("mask_head"))
    metrics = metrics_in([cfg.get("val_evaluator"), cfg.get("test_evaluator")])
    loads_masks = any(step.get("with_mask") for step in entries_in(cfg.get("train_dataloader")))
    return loads_masks and any("segm" in metric.get("metric", "") for metric in metrics)


def _remove_mask_head(cfg: Config) -> None:
    roi_head = cfg.model.get("roi_head") or {}
    if not roi_head.get("mask_head"):
        raise UserError("The data has boxes without masks. Use a config that detects boxes.")
    roi_head["mask_head"] = roi_head["mask_roi_extractor"] = None


def _evaluator(stock: Any, dataset: dict[str, Any], with_masks: bool) -> dict[str, Any]:
    old = next(iter(metrics_in(stock)), {})
    kinds = ["bbox", "segm"] if with_masks and "segm" in old.get("metric", "segm") else ["bbox"]
    return dict(
        type="shiftvit_mm.CocoMetric",
        source=dataset["source"],
        # SOLO gives no boxes, and a box AP of 0 must not choose best.pth.
        metric=["segm"] if with_masks and as_list(old.get("metric")) == ["segm"] else kinds,
        **{key: old[key] for key in ("classwise", "prefix") if old.get(key)},
    )
