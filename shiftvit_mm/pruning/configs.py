"""The three configs of one removal: before it, during the dilution, and slim."""

import copy
from collections.abc import Sequence

from mmengine import Config

from ..utils.config import add_imports, type_of

_HOOK = "DilutionHook"


def undiluted_config(cfg: Config) -> Config:
    """`cfg` with whole attention in the layers that it dilutes."""
    cfg = copy.deepcopy(cfg)
    cfg.model.backbone.pop("diluted_attention", None)
    cfg.custom_hooks = [hook for hook in cfg.get("custom_hooks") or [] if type_of(hook) != _HOOK]
    return cfg


def slim_config(cfg: Config) -> Config:
    """`cfg` with no attention in the layers that it dilutes."""
    slim, backbone = undiluted_config(cfg), cfg.model.backbone
    if diluted := backbone.get("diluted_attention"):
        removed = [*backbone.get("removed_attention", ()), *diluted]
        slim.model.backbone.removed_attention = sorted(removed)
    return slim


def diluting_config(cfg: Config, layers: Sequence[int]) -> Config:
    """A config that dilutes `layers`, in addition to what `cfg` removes."""
    cfg = slim_config(cfg)
    cfg.model.backbone.diluted_attention = sorted(layers)
    cfg.custom_hooks.append(dict(type=f"shiftvit_mm.{_HOOK}"))
    add_imports(cfg, "shiftvit_mm.pruning.dilution")
    return cfg
