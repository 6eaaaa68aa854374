"""Run the last steps of a training pipeline on the device, on whole batches.

Workers decode each image and draw its parameters as the library's steps would, with the same
random numbers. They send the bytes that are needed, and the data preprocessor does the rest.
"""

from importlib import import_module
from typing import Any

import torch
from mmengine import Config

from ...errors import UserError

# The library's preprocessors, and the modules that extend them. Each imports its library.
_EXTENSIONS = {
    "mmseg.models.data_preprocessor.SegDataPreProcessor": ".segmentation",
    "mmpretrain.models.utils.data_preprocessor.ClsDataPreprocessor": ".classification",
}


def augment_on_device(model: Any, cfg: Config, device: torch.device) -> None:
    """Give the model a data preprocessor that takes over transforms, where that is wanted.

    Args:
        model: A model with a preprocessor of another type than the library's stays as it is.
        cfg: Its `augment_on_device` decides. Unless that is set, only a GPU takes them over: on a
            CPU, OpenCV is faster.
        device: Where the model will train.
    """
    is_wanted = cfg.get("augment_on_device", device.type == "cuda")
    if not isinstance(is_wanted, bool):
        raise UserError(f"augment_on_device is {is_wanted!r}. Set it to True or False.")
    kind = type(model.data_preprocessor)
    if is_wanted and (module := _EXTENSIONS.get(f"{kind.__module__}.{kind.__name__}")):
        extension = import_module(module, __name__).BatchedPreprocessor
        model.data_preprocessor = extension(model.data_preprocessor)
