"""Configs in the libraries' own classes."""

import copy
from importlib import resources
from typing import Any

from mmengine import Config

from ..tasks import Task

_SWIN_T_CONFIGS = {
    Task.DETECTION: "swin/mask-rcnn_swin-t-p4-w7_fpn_1x_coco.py",
    Task.SEGMENTATION: "swin/swin-tiny-patch4-window7-in1k-pre_upernet_8xb2-160k_ade20k-512x512.py",
    Task.CLASSIFICATION: "swin_transformer/swin-tiny_16xb64_in1k.py",
}


def with_stock_heads(cfg: Config) -> Config:
    """The same backbone and recipe. Our necks and heads have the names of those they extend."""
    stock = copy.deepcopy(cfg)
    backbone = stock.model.pop("backbone")
    _drop_our_scope(stock.model)
    stock.model.backbone = backbone
    return stock


def with_stock_swin_t(cfg: Config) -> Config:
    """Stock heads, with the backbone and the optimizer of the library's own Swin-T config."""
    task = Task.of(cfg)
    path = resources.files(task.library) / ".mim" / "configs" / _SWIN_T_CONFIGS[task]
    own = Config.fromfile(str(path))
    stock = with_stock_heads(cfg)
    stock.model.backbone, stock.optim_wrapper = own.model.backbone, own.optim_wrapper
    return stock


def _drop_our_scope(node: Any) -> None:
    if isinstance(node, dict):
        if "type" in node:
            node["type"] = node["type"].removeprefix("shiftvit_mm.")
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            _drop_our_scope(child)
