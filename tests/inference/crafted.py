"""Loads oversized checkpoints under a memory cap, and prints each outcome as a line of JSON."""

import codecs
import copy
import functools
import json
import resource
import sys
import time
from operator import getitem
from pathlib import Path

import numpy as np
import torch

import shiftvit_mm
from shiftvit_mm.errors import UserError

CAP_BYTES = 2 * 10**9
RESIZE = "test_dataloader.dataset.pipeline.1"
ROIS = "model.roi_head.bbox_roi_extractor.roi_layer"
ANCHORS = "model.rpn_head.anchor_generator"
SWIN = dict(embed_dims=32, depths=[1] * 4, num_heads=[1] * 4)


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def repeated(kind, width=50, depth=10):
    return functools.reduce(lambda inner, _: kind([inner] * width), range(depth), 0)


def swin(**options):
    return {"model.backbone": dict(type="shiftvit_mm.SwinTransformer", arch=SWIN) | options}


# Each has a task, the changes to its config, and words of the refusal.
CASES = {
    "wide": ("classification", {"model.backbone.arch.embed_dims": 6000}, "far larger model"),
    "wider": ("classification", {"model.backbone.arch.embed_dims": 10**6}, "far larger model"),
    "deep": ("classification", {"model.backbone.arch.depths": [100_000] * 4}, "depths to"),
    "deep within the limit": (
        "classification",
        {"model.backbone.arch.depths": [500] * 4, "model.backbone.arch.embed_dims": 12},
        "far larger model",
    ),
    "wide head": ("detection", {"model.roi_head.bbox_head.fc_out_channels": 10**6}, "far larger"),
    "window": ("classification", swin(window_size=1000), "window_size to"),
    "scale factor": ("segmentation", {f"{RESIZE}.scale_factor": 1000.0}, "scale_factor to"),
    "upsampling": (
        "detection",
        {"model.neck.upsample_cfg": dict(scale_factor=1000, mode="nearest")},
        "scale_factor to",
    ),
    "small factors in a row": (
        "segmentation",
        {"test_dataloader.dataset.pipeline": [dict(type="Resize", scale_factor=4.0)] * 5},
        "makes images of",
    ),
    "large scale": ("detection", {f"{RESIZE}.scale": (16_000, 16_000)}, "makes images of"),
    "stride of 1": (
        "stride 1",
        {f"{RESIZE}.scale": 5000},
        "would need about",
    ),
    "huge anchors": ("detection", {f"{ANCHORS}.scales": [10**6]}, "scales to"),
    "many anchors": (
        "detection",
        {f"{ANCHORS}.scales": [1] * 9000, f"{ANCHORS}.ratios": [1] * 9000},
        "entries in scales",
    ),
    "region size": ("detection", {f"{ROIS}.output_size": 5000}, "output_size to"),
    "region samples": ("detection", {f"{ROIS}.sampling_ratio": 5000}, "sampling_ratio to"),
    "proposals": ("detection", {"model.test_cfg.rpn.max_per_img": 10**7}, "max_per_img to"),
    "proposals by size": (
        "detection",
        {"model.test_cfg.rpn.max_per_img": 20_000, f"{ROIS}.output_size": 100},
        "region features",
    ),
    "padding": ("detection", {"model.data_preprocessor.pad_size_divisor": 16_000}, "divisor to"),
    "dilation": ("segmentation", {"model.auxiliary_head.dilation": 50_000}, "dilation to"),
    "pooling": ("segmentation", {"model.decode_head.pool_scales": [9999] * 4}, "pool_scales to"),
    "sliding": (
        "segmentation",
        {"model.test_cfg": dict(mode="slide", crop_size=(64, 64), stride=(1, 1))},
        "slides its window",
    ),
    "expanded tensor": (
        "classification",
        {"extra": torch.zeros(1).expand(10**5, 10**5)},
        "declares tensors",
    ),
    "repeated list": ("classification", {"extra": repeated(list)}, "repeats its data"),
    "repeated tuple, hashed": (
        "classification",
        {"extra": Call(set, [repeated(tuple)])},
        "repeats its data",
    ),
    "bytes": ("classification", {"extra": Call(bytearray, 10**10)}, "bytearray"),
    "array": ("classification", {"extra": Call(np.ndarray, (10**10,))}, "ndarray"),
    "doubled text": (
        "classification",
        {"extra": functools.reduce(lambda x, _: Call(codecs.encode, x, "hex"), range(34), b"a")},
        "encode",
    ),
}


def changed(content, changes):
    meta = copy.deepcopy(content["meta"])
    for dotted, value in changes.items():
        *keys, last = (int(key) if key.isdigit() else key for key in dotted.split("."))
        functools.reduce(getitem, keys, meta["config"])[last] = value
    return content | {"meta": meta}


def main(folder):
    from inference import untrained

    configs = {
        task: untrained.config(task) for task in ("classification", "detection", "segmentation")
    }
    configs["stride 1"] = untrained.config("classification", {"model.backbone.patch_size": 1})
    contents = {name: untrained.content(cfg) for name, cfg in configs.items()}
    data_pages = int(Path("/proc/self/statm").read_text().split()[5])
    resource.setrlimit(resource.RLIMIT_DATA, (data_pages * resource.getpagesize() + CAP_BYTES,) * 2)
    for name, (base, changes, _) in CASES.items():
        torch.save(changed(contents[base], changes), folder / "crafted.pth")
        start, message = time.process_time(), "It was loaded."
        try:
            shiftvit_mm.load(folder / "crafted.pth", "cpu")
        except UserError as error:
            message = str(error)
        print(json.dumps([name, message, time.process_time() - start]), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
