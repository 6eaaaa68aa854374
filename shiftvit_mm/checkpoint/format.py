"""Read a checkpoint, running nothing from the file."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from ..errors import UserError
from .download import fetch

FORMAT_VERSION = 1
SAFETENSORS_META_KEY = "shiftvit_mm"
_WEIGHT_KEYS = ("state_dict", "model", "model_state_dict")


class DamagedCheckpointError(UserError):
    """The file cannot be parsed, as opposed to holding something that is refused."""


@dataclass(frozen=True)
class Checkpoint:
    """`meta` is plain data; `extras` holds all else, such as the optimizer's state."""

    tensors: dict[str, Tensor]
    meta: dict[str, Any] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)

    @property
    def classes(self) -> list[str] | None:
        return list(self.meta.get("dataset_meta", {}).get("classes") or ()) or None

    @property
    def held_out(self) -> list[str] | None:
        """Digests of the images that its run held out for validation, if it had one split."""
        return self.meta.get("dataset_meta", {}).get("held_out")


def read_checkpoint(source: str | PathLike[str]) -> Checkpoint:
    path = fetch(source)
    try:
        checkpoint = _read_safetensors(path) if path.suffix == ".safetensors" else _read_torch(path)
    except PermissionError as error:
        raise UserError(f"{source} may not be read. Check its permissions.") from error
    except (UserError, MemoryError):
        raise
    except Exception as error:  # A cut file fails in a different way at each length.
        culprit = re.search(r"GLOBAL (\S+)|the attribute \S+", str(error))
        if isinstance(error, UnpicklingError) and culprit:
            raise UserError(
                f"{source} holds more than tensors and plain data: it refers to "
                f"{culprit[1] or culprit[0]}. It was refused and nothing in it was run. Ask its "
                "author for the weights alone."
            ) from error
        raise DamagedCheckpointError(
            f"{source} is cut short, damaged or not a checkpoint. Copy or download it again."
        ) from error
    version = checkpoint.meta.get("format_version", FORMAT_VERSION)
    if version not in range(1, FORMAT_VERSION + 1):
        raise UserError(f"{source} has checkpoint format {version!r}. Upgrade shiftvit_mm.")
    return checkpoint


def _read_safetensors(path: Path) -> Checkpoint:
    with safe_open(path, "pt") as file:
        meta = json.loads((file.metadata() or {}).get(SAFETENSORS_META_KEY, "{}"))
        return Checkpoint({name: file.get_tensor(name) for name in file.keys()}, dict(meta))  # noqa: SIM118


def _read_torch(path: Path) -> Checkpoint:
    content = dict(torch.load(path, map_location="cpu", weights_only=True))
    key = next((key for key in _WEIGHT_KEYS if isinstance(content.get(key), Mapping)), None)
    weights, extras = (content.pop(key), content) if key else (content, {})
    tensors = {
        name.removeprefix("module."): value
        for name, value in weights.items()
        if isinstance(value, Tensor)
    }
    if not tensors:
        raise UserError(f"{path} holds no weights, at its top or under {', '.join(_WEIGHT_KEYS)}.")
    return Checkpoint(tensors, dict(extras.pop("meta", {})), extras)
