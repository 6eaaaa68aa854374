"""Read a checkpoint, running nothing from the file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from ..errors import UserError, listed
from .download import fetch, is_remote
from .integrity import SAFETENSORS_META_KEY, DamagedCheckpointError, check_file, explain_read_errors
from .meta import plain_meta

FORMAT_VERSION = 2
_WEIGHT_KEYS = ("state_dict", "model", "model_state_dict")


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
        """In format 1, digests of the images that its run held out, if it had one split."""
        return self.meta.get("dataset_meta", {}).get("held_out")


def read_checkpoint(source: str | PathLike[str], sha256: str = "") -> Checkpoint:
    """Read a checkpoint that is whole, holds only plain data and has finite weights.

    Args:
        source: A .pth or .safetensors file, a URL or "hf://owner/repo".
        sha256: The first hexadecimal digits of a remote file's SHA-256, if they are known.
    """
    path = fetch(source, sha256)
    if not is_remote(source):
        check_file(path, source)
    with explain_read_errors(source):
        checkpoint = _read_safetensors(path) if path.suffix == ".safetensors" else _read_torch(path)
    if spoilt := [name for name, tensor in checkpoint.tensors.items() if not _is_finite(tensor)]:
        raise DamagedCheckpointError(
            f"{source} has weights that are NaN or infinite: {listed(spoilt, 3)}. Its run diverged "
            "or the file is damaged. Use an earlier checkpoint."
        )
    version = checkpoint.meta.get("format_version", FORMAT_VERSION)
    if version not in range(1, FORMAT_VERSION + 1):
        raise UserError(f"{source} has checkpoint format {version!r}. Upgrade shiftvit_mm.")
    return checkpoint


def _is_finite(tensor: Tensor) -> bool:
    if not tensor.is_floating_point():
        return True
    weights = tensor.float()
    # A sum is several times faster than testing each element, but can itself overflow.
    return bool(weights.sum().isfinite() or weights.isfinite().all())


def _read_safetensors(path: Path) -> Checkpoint:
    with safe_open(path, "pt") as file:
        meta = json.loads((file.metadata() or {}).get(SAFETENSORS_META_KEY, "{}"))
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    return Checkpoint(tensors, plain_meta(meta, path))


def _read_torch(path: Path) -> Checkpoint:
    content = dict(torch.load(path, map_location="cpu", weights_only=True))
    key = next((key for key in _WEIGHT_KEYS if isinstance(content.get(key), Mapping)), None)
    weights, extras = (content.pop(key), content) if key else (content, {})
    tensors = {
        name.removeprefix("module."): torch.detach(value)
        for name, value in weights.items()
        if isinstance(value, Tensor)
    }
    if not tensors:
        raise UserError(f"{path} holds no weights, at its top or under {', '.join(_WEIGHT_KEYS)}.")
    return Checkpoint(tensors, plain_meta(extras.pop("meta", {}), path), extras)
