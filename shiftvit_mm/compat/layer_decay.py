"""mmdet and mmseg decay the learning rate by layer only for backbones whose names they know."""

import math
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from ..errors import UserError

_STAGE = re.compile(r"backbone\.layers\.(\d+)\.")


def accept_our_backbones(optimizers: ModuleType) -> None:
    """Have a library's `LearningRateDecayOptimizerConstructor` ask our backbones for depths.

    Args:
        optimizers: The package `engine.optimizers` of mmdet or mmseg.
    """
    constructor = optimizers.LearningRateDecayOptimizerConstructor
    stock_add_params = constructor.add_params

    def add_params(self: Any, params: list[dict[str, Any]], module: Any, **kwargs: Any) -> None:
        backbone = getattr(module, "backbone", None)
        if not any(kind.__module__.startswith("shiftvit_mm.") for kind in type(backbone).__mro__):
            return stock_add_params(self, params, module, **kwargs)
        rules, groups = self.paramwise_cfg, dict[tuple[int, bool], dict[str, Any]]()
        for name, parameter in module.named_parameters():
            if parameter.requires_grad:
                layer = _layer(module.backbone, name, rules)
                decays = parameter.ndim > 1 and not name.endswith(".bias")
                scale = rules["decay_rate"] ** (rules["num_layers"] + 1 - layer)
                weight_decay = (self.base_wd or 0.0) * decays
                new = dict(params=[], lr=self.base_lr * scale, weight_decay=weight_decay)
                groups.setdefault((layer, decays), new)["params"].append(parameter)
        params.extend(groups.values())

    constructor.add_params = add_params


def _layer(backbone: Any, name: str, rules: Mapping[str, Any]) -> int:
    """0 for the stem, and `num_layers + 1` for all that follows the backbone's blocks."""
    depth, count = backbone.get_layer_depth(name, "backbone.")
    layers, kind = rules["num_layers"], rules.get("decay_type", "layer_wise")
    if depth in (0, count - 1):
        return depth and layers + 1
    if "layer_wise" in kind:
        # As for ConvNeXt, blocks share the recipe's layers, which keeps its range of rates.
        return math.ceil(depth * layers / (count - 2))
    if kind == "stage_wise" and (stage := _STAGE.match(name)):
        return int(stage[1]) + 1
    raise UserError(
        f"paramwise_cfg.decay_type is {kind!r}. Give 'layer_wise', or 'stage_wise' for a backbone "
        "with stages."
    )
