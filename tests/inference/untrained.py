"""Checkpoints of random models, in the layout that training writes."""

import functools

import numpy as np
import torch
from PIL import Image

from shiftvit_mm.models.build import build_model
from shiftvit_mm.utils.config_files import load_config

CLASSES = ["cat", "собака", "=1+1"]
CATEGORY_IDS = [7, 3, 11]
_CONFIGS = {
    "classification": ("quick/classifier", ["head"]),
    "segmentation": ("quick/upernet", ["decode_head", "auxiliary_head"]),
    "detection": ("quick/mask_rcnn_shapes", ["roi_head.bbox_head", "roi_head.mask_head"]),
}


@functools.cache
def _config(task):
    name, heads = _CONFIGS[task]
    return load_config(name, {f"model.{head}.num_classes": len(CLASSES) for head in heads})


def config(task, options=None):
    return load_config(_config(task), options)


def content(cfg):
    torch.manual_seed(0)
    meta = {
        "format_version": 1,
        "config": cfg.to_dict(),
        "dataset_meta": {"classes": CLASSES, "category_ids": CATEGORY_IDS},
    }
    return {"state_dict": build_model(cfg).state_dict(), "meta": meta}


def save(cfg, path):
    torch.save(content(cfg), path)
    return path


def photo(height=60, width=80, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))
