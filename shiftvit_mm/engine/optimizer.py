"""The recipes' optimizer, whose per-tensor rules compose, and their cosine schedule."""

import math
from typing import Any

from mmengine.optim import CosineAnnealingLR, DefaultOptimWrapperConstructor
from torch import nn

from ..errors import UserError, did_you_mean
from ..registry import OPTIM_WRAPPER_CONSTRUCTORS, PARAM_SCHEDULERS
from ..utils.console import say

_POSITION_TENSORS = ("relative_position_bias_table", "pos_embed", "cls_token")
_RULES = {
    *(f"{kind}_decay_mult" for kind in ("bias", "norm", "dwconv", "flat", "position")),
    *("bias_lr_mult", "dcn_offset_lr_mult", "custom_keys", "bypass_duplicate"),
}
_GROUP_SETTINGS = ("lr_mult", "decay_mult", "weight_decay", "momentum", "betas", "eps")
_FUSED_OPTIMIZERS = ("Adam", "AdamW", "SGD")


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class ComposedRulesConstructor(DefaultOptimWrapperConstructor):
    """mmengine's `paramwise_cfg`, with `custom_keys` multiplying the other rules.

    In mmengine a matching key cancels them, so a backbone's `lr_mult` brings weight decay back on
    its norms. Here each setting comes from the longest matching key that gives it. The extra rule
    `position_decay_mult` covers position tables and class tokens.

    Args:
        optim_wrapper_cfg: The config's `optim_wrapper`.
        paramwise_cfg: Its rules by tensor.
    """

    def __init__(
        self, optim_wrapper_cfg: dict[str, Any], paramwise_cfg: dict[str, Any] | None = None
    ) -> None:
        super().__init__(optim_wrapper_cfg, paramwise_cfg)
        self.paramwise_cfg: dict[str, Any] = dict(self.paramwise_cfg)
        self.custom_keys = self.paramwise_cfg.get("custom_keys", {})
        _check_rules(self.paramwise_cfg, {*_GROUP_SETTINGS, *self.optimizer_cfg})
        if self.custom_keys:
            self.paramwise_cfg["custom_keys"] = {}
        if self.optimizer_cfg["type"] in _FUSED_OPTIMIZERS and "foreach" not in self.optimizer_cfg:
            self.optimizer_cfg: dict[str, Any] = {"fused": True, **self.optimizer_cfg}

    def add_params(self, params: list[dict[str, Any]], module: nn.Module, **nested: Any) -> None:
        if nested:  # The base class walks the module tree through this method.
            super().add_params(params, module, **nested)
            return
        single_groups: list[dict[str, Any]] = []
        super().add_params(single_groups, module)
        names = {parameter: name for name, parameter in module.named_parameters()}
        for key in self.custom_keys:
            if not any(key in f".{name}" for name in names.values()):
                say(f"paramwise_cfg: the custom key {key!r} matches no parameter.")

        merged: dict[str, dict[str, Any]] = {}
        for group in single_groups:
            (parameter,) = group.pop("params")
            settings = self._compose(names[parameter], group)
            identity = repr(sorted(settings.items()))
            merged.setdefault(identity, {**settings, "params": []})["params"].append(parameter)
        params.extend(merged.values())

    def _compose(self, name: str, settings: dict[str, Any]) -> dict[str, Any]:
        custom: dict[str, Any] = {}
        for key in sorted(self.custom_keys, key=len):
            if key in f".{name}":
                custom.update(self.custom_keys[key])
        decay_mult = custom.pop("decay_mult", 1.0)
        if name.endswith(_POSITION_TENSORS):
            decay_mult *= self.paramwise_cfg.get("position_decay_mult", 1.0)
        composed = {"lr": settings.get("lr", self.base_lr) * custom.pop("lr_mult", 1.0)}
        if self.base_wd is not None:
            composed["weight_decay"] = settings.get("weight_decay", self.base_wd) * decay_mult
        return composed | custom


def _check_rules(rules: dict[str, Any], group_settings: set[str]) -> None:
    for name in rules.keys() - _RULES:
        cure = did_you_mean(name, _RULES) or f"It takes {', '.join(sorted(_RULES))}."
        if "layer" in name or name in ("decay_rate", "decay_type"):
            cure = (
                "For layer-wise decay, set optim_wrapper.constructor to the library's "
                "LearningRateDecayOptimizerConstructor (in mmpretrain, "
                "LearningRateDecayOptimWrapperConstructor)."
            )
        raise UserError(f"optim_wrapper.paramwise_cfg.{name} would have no effect. {cure}".strip())
    for key, settings in rules.get("custom_keys", {}).items():
        for name in settings.keys() - group_settings:
            raise UserError(
                f"paramwise_cfg.custom_keys.{key}.{name} would have no effect. Give lr_mult, "
                "decay_mult or a setting of the optimizer."
            )


@PARAM_SCHEDULERS.register_module()
class WarmupCosineLR(CosineAnnealingLR):
    """timm's schedule: a cosine over the whole run, whose start a linear warm-up replaces.

    The rate moves once an epoch.

    Args:
        optimizer: The optimizer, or its wrapper.
        warmup_epochs: The length of the warm-up.
        start_factor: The first epoch's share of the full rate.
        epochs: How many lie between `begin` and `end`, where those count steps.
        **options: mmengine's `eta_min`, `begin`, `end` and `by_epoch`.
    """

    def __init__(
        self,
        optimizer: Any,
        warmup_epochs: int,
        start_factor: float,
        epochs: int | None = None,
        **options: Any,
    ) -> None:
        if unused := options.keys() & {"T_max", "eta_min_ratio"}:
            raise UserError(f"WarmupCosineLR has no {min(unused)}. Set its end and eta_min.")
        self.warmup_epochs, self.start_factor, self.epochs = warmup_epochs, start_factor, epochs
        super().__init__(optimizer, **options)

    def _get_value(self) -> list[float]:
        epochs = self.epochs or self.T_max
        epoch = self.last_step * epochs // self.T_max
        if epoch < self.warmup_epochs:
            share = self.start_factor + (1 - self.start_factor) * epoch / self.warmup_epochs
            return [rate * share for rate in self.base_values]
        share = (1 + math.cos(math.pi * epoch / epochs)) / 2
        return [self.eta_min + (rate - self.eta_min) * share for rate in self.base_values]
