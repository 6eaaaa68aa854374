"""Load a trained model for use."""

from os import PathLike
from pathlib import Path

import torch
from mmengine import Config

from ..checkpoint.format import read_checkpoint
from ..inference.predictor import Predictor
from ..inference.recipe import configured_classes, stored_recipe, trusted_recipe
from ..ops.dispatch import select_device
from ..utils.config import set_class_count
from ..utils.config_files import load_config


def load(
    checkpoint: str | PathLike[str],
    device: str | torch.device | None = None,
    *,
    config: str | Path | Config | None = None,
) -> Predictor:
    """Return a predictor for a path, URL or `hf://owner/repo`, on the GPU if there is one.

    The checkpoint's own config must pass an allow-list. `config` replaces it, and is trusted.
    """
    target = select_device(device)
    content = read_checkpoint(checkpoint)
    if config is None:
        return Predictor(stored_recipe(content.meta), content, target, {})
    cfg = load_config(config)
    if classes := content.classes:
        set_class_count(cfg, len(classes))
    recipe = trusted_recipe(cfg)
    return Predictor(recipe, content, target, configured_classes(cfg))
