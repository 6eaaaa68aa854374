"""Write a checkpoint, as a .pth file or as weights alone."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import Config
from mmengine.utils import apply_to
from safetensors.torch import save
from torch import Tensor

from ..utils.files import write_atomically
from ..version import __version__
from .format import FORMAT_VERSION
from .integrity import SAFETENSORS_CHECKSUM_KEY, SAFETENSORS_META_KEY, checksum

_DATASET_KEYS = ("classes", "palette", "category_ids", "choices")


def to_builtins(value: Any) -> Any:
    """`value` as the built-in containers and scalars that `weights_only` admits."""
    if isinstance(value, Mapping):
        return {to_builtins(key): to_builtins(item) for key, item in value.items()}
    if isinstance(value, list | range):
        return [to_builtins(item) for item in value]
    if isinstance(value, tuple):
        return tuple(to_builtins(item) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    is_plain = value is None or type(value) in (bool, int, float, str) or isinstance(value, Tensor)
    return value if is_plain else str(value)


def checkpoint_meta(task: str | None, cfg: Config, metainfo: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `meta` that every checkpoint of a model shares.

    Args:
        task: The task's name.
        cfg: The config that builds the model.
        metainfo: That of the dataset which it was trained on.
    """
    return {
        "format_version": FORMAT_VERSION,
        "shiftvit_mm": __version__,
        "task": task,
        "config": to_builtins(cfg.to_dict()),
        "dataset_meta": to_builtins({k: metainfo[k] for k in _DATASET_KEYS if k in metainfo}),
    }


def write_checkpoint(
    path: Path, content: dict[str, Any], before_replacing: Callable[[], None] = lambda: None
) -> None:
    with write_atomically(path) as partial:
        # Through a Python file, a full disk raises an OSError that names it. Tensors go to the
        # CPU so that the file opens on any machine.
        with partial.open("wb") as file:
            torch.save(apply_to(content, torch.is_tensor, Tensor.cpu), file)
        before_replacing()


def write_safetensors(path: Path, tensors: Mapping[str, Tensor], meta: Mapping[str, Any]) -> None:
    contiguous = {name: tensor.contiguous() for name, tensor in tensors.items()}
    text = json.dumps(meta)
    metadata = {
        SAFETENSORS_META_KEY: text,
        SAFETENSORS_CHECKSUM_KEY: checksum(text, contiguous.items()),
    }
    with write_atomically(path) as partial:
        partial.write_bytes(save(contiguous, metadata))
