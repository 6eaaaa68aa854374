"""Shrink a row's model for a quick run, keeping all that sets it apart from the other rows."""

import math
from typing import Any

from mmengine import Config, ConfigDict

from ..models import shiftvit, swin, vit
from ..tasks import task_of
from ..utils.config import entries_in, type_of
from ..utils.config_files import load_config

_WIDTH_DIVISOR = 8
_DEPTH_DIVISOR = 4
_WIDTH_KEYS = {
    "channels",
    "in_channels",
    "out_channels",
    "feat_channels",
    "conv_out_channels",
    "fc_out_channels",
}
_SAMPLED_ROIS = 32


def small_config(full: Config, steps: int) -> Config:
    """The model and optimizer of `full`, shrunk, under its task's quick recipe and from scratch."""
    task = task_of(full)
    cfg = load_config(task.quick_config)
    model = load_config(full).model
    for part in entries_in({name: part for name, part in model.items() if name != "backbone"}):
        _shrink_head(part)
    _shrink_backbone(model.backbone)
    model.backbone.init_cfg = None
    model.pop("pretrained", None)
    for name in task.quick_model_keys:
        model[name] = cfg.model[name]
    cfg.model = model

    optimizer = full.optim_wrapper.optimizer
    if optimizer.type != cfg.optim_wrapper.optimizer.type:
        batch_ratio = cfg.auto_scale_lr.base_batch_size / full.auto_scale_lr.base_batch_size
        cfg.optim_wrapper.optimizer = dict(optimizer, lr=optimizer.lr * batch_ratio)
    cfg.custom_hooks = full.get("custom_hooks", [])
    cfg.custom_imports = full.get("custom_imports", cfg.custom_imports)
    cfg.train_cfg.val_interval = steps
    return cfg


def _shrink_head(part: dict[str, Any]) -> None:
    for key in _WIDTH_KEYS & part.keys():
        width = part[key]
        part[key] = (
            width // _WIDTH_DIVISOR
            if isinstance(width, int)
            else [w // _WIDTH_DIVISOR for w in width]
        )
    if part.get("add_gt_as_proposals"):
        part["num"] = _SAMPLED_ROIS


def _narrow_arch(backbone: ConfigDict, presets: Any) -> Any:
    arch = dict(presets[backbone.arch] if isinstance(backbone.arch, str) else backbone.arch)
    backbone.arch = arch | {"embed_dims": arch["embed_dims"] // _WIDTH_DIVISOR}
    return backbone.arch


def _shrink_backbone(backbone: ConfigDict) -> None:
    match type_of(backbone):
        case "ShiftViT":
            arch = _narrow_arch(backbone, shiftvit.PRESETS)
            arch.depths = [math.ceil(depth / _DEPTH_DIVISOR) for depth in arch.depths]
            arch.shift_div = min(arch.shift_div, arch.embed_dims)
        case "SwinTransformer":  # The depths stay, because removed attention is listed by block.
            arch = _narrow_arch(backbone, swin.PRESETS)
            arch.num_heads = [heads // arch.num_heads[0] for heads in arch.num_heads]
            backbone.window_size = 4
        case "VisionTransformer":
            _narrow_arch(backbone, vit.PRESETS)
            backbone.update(img_size=32, patch_size=8)
            if "token_merging" in backbone:
                backbone.token_merging.r //= _WIDTH_DIVISOR
        case _:  # The baselines' ResNets.
            backbone.update(stem_channels=64 // _WIDTH_DIVISOR, base_channels=64 // _WIDTH_DIVISOR)
