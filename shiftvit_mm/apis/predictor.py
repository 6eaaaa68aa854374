"""Load a trained model for use."""

from os import PathLike
from pathlib import Path

import torch
from mmengine import Config

from ..data.config_edits import set_class_count
from ..errors import UserError
from ..inference.predictor import Predictor
from ..inference.recipe import configured_classes, stored_recipe, trusted_recipe
from ..models.sources import read_checkpoint
from .config import load_config


def load(
    checkpoint: str | PathLike[str],
    device: str | torch.device | None = None,
    *,
    config: str | Path | Config | None = None,
) -> Predictor:
    """Return a predictor for a path, URL or `hf://owner/repo`, on the GPU if there is one.

    The checkpoint's own config must pass an allow-list. `config` replaces it, and is trusted.
    """
    target = _device(device)
    content = read_checkpoint(checkpoint)
    if config is None:
        return Predictor(stored_recipe(content.meta), content, target, {})
    cfg = load_config(config)
    if classes := content.classes:
        set_class_count(cfg, len(classes))
    recipe = trusted_recipe(cfg)
    return Predictor(recipe, content, target, configured_classes(cfg))


def _device(name: str | torch.device | None) -> torch.device:
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise UserError(f"Cannot use the device {name!r} ({reason}). Try 'cpu'.") from error
