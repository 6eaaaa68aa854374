"""A config's model in the libraries' own classes."""

import copy
from typing import Any

from mmengine import Config


def with_stock_heads(cfg: Config) -> Config:
    """The same backbone and recipe. Our necks and heads have the names of those they extend."""
    stock = copy.deepcopy(cfg)
    backbone = stock.model.pop("backbone")
    _drop_our_scope(stock.model)
    stock.model.backbone = backbone
    return stock


def _drop_our_scope(node: Any) -> None:
    if isinstance(node, dict):
        if "type" in node:
            node["type"] = node["type"].removeprefix("shiftvit_mm.")
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            _drop_our_scope(child)
