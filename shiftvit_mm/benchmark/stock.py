"""Configs in the libraries' own classes."""

import copy
from importlib import resources

from mmengine import Config

from ..tasks import task_of
from ..utils.config import entries_in


def with_stock_heads(cfg: Config) -> Config:
    """The same backbone and recipe. Our necks and heads have the names of those they extend."""
    stock = copy.deepcopy(cfg)
    backbone = stock.model.pop("backbone")
    for entry in entries_in(stock.model):
        if "type" in entry:
            entry["type"] = entry["type"].removeprefix("shiftvit_mm.")
    stock.model.backbone = backbone
    return stock


def with_stock_swin_t(cfg: Config) -> Config:
    """Stock heads, with the backbone and the optimizer of the library's own Swin-T config."""
    task = task_of(cfg)
    path = resources.files(task.library) / ".mim" / "configs" / task.workload.stock_config
    own = Config.fromfile(str(path))
    stock = with_stock_heads(cfg)
    stock.model.backbone, stock.optim_wrapper = own.model.backbone, own.optim_wrapper
    return stock
