"""Load a trained model for use."""

from os import PathLike
from pathlib import Path

import torch
from mmengine import Config

from ..checkpoint.zoo import named_model
from ..data.choices import asked_for
from ..data.public_weights import read_weights
from ..inference.memory import check_activations, check_class_count
from ..inference.predictor import Predictor
from ..inference.recipe import (
    configured_classes,
    guarded_build,
    stored_config,
    stored_recipe,
    trusted_recipe,
)
from ..ops.dispatch import inference_dtype, select_device
from ..tasks import task_of
from ..utils.config import set_num_classes
from ..utils.config_files import load_config


def load(
    checkpoint: str | PathLike[str],
    device: str | torch.device | None = None,
    *,
    config: str | Path | Config | None = None,
    amp: bool | None = None,
    image_size: int | None = None,
    tile: bool | None = None,
) -> Predictor:
    """Return a predictor for a checkpoint.

    Models of different tasks work side by side, and mmengine's default scope stays as it was.

    Args:
        checkpoint: A .pth or .safetensors file, a URL, "hf://owner/repo", or a name with public
            weights, such as "swin_t_imagenet". A file of that name wins.
        device: Such as "cpu" or "cuda:1". None takes the GPU if there is one.
        config: A trusted config, in place of the checkpoint's own, which must pass an allow-list.
        amp: Whether to compute in 16 bits. None does on a GPU, in float16, and computes a batch
            again in float32 if it overflows.
        image_size: The long side that images are resized to, or a classifier's square. None
            keeps the model's own.
        tile: Whether to work in overlapping tiles, at the scale of training. None does if the
            model was trained in them.

    Example:
        model = shiftvit_mm.load("best.pth")
        model("photo.jpg").draw().save("found.jpg")
    """
    target = select_device(device)
    dtype = inference_dtype(target, amp)
    asked = asked_for(dict(image_size=image_size, tile=tile))
    content = read_weights(checkpoint)
    if config is None and (public := named_model(checkpoint)):
        config = public.config
    if config is None:
        stored = stored_config(content.meta)
        spec, recipe = task_of(stored).inference, stored_recipe(stored)
        with guarded_build(stored, content):
            predictor = Predictor(spec, recipe, content, target, dtype, {}, asked)
            check_activations(recipe.to_dict(), predictor.model, len(predictor.classes.names))
        return predictor
    cfg = load_config(config)
    spec = task_of(cfg).inference
    if classes := content.classes:
        check_class_count(len(classes), content.tensors.values())
        set_num_classes(cfg, len(classes))
    asked = asked_for({key: cfg.get(key) for key in ("image_size", "tile")}) | asked
    recipe = trusted_recipe(cfg)
    return Predictor(spec, recipe, content, target, dtype, configured_classes(cfg), asked)
