"""A work dir's checkpoints: `last.pth`, the few before it, and `best.pth`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import Config
from mmengine.utils import apply_to
from torch import Tensor

from ...checkpoint.format import FORMAT_VERSION, Checkpoint, DamagedCheckpointError, read_checkpoint
from ...errors import UserError
from ...tasks import Task
from ...utils.console import say
from ...utils.files import write_atomically
from ...version import __version__

_DATASET_KEYS = ("classes", "palette", "category_ids", "held_out")


def plain(value: Any) -> Any:
    """`value` as the built-in containers and scalars that `weights_only` admits."""
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | range):
        return [plain(item) for item in value]
    if isinstance(value, tuple):
        return tuple(plain(item) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    is_plain = value is None or type(value) in (bool, int, float, str) or isinstance(value, Tensor)
    return value if is_plain else str(value)


def describe_run(cfg: Config, metainfo: Mapping[str, Any]) -> dict[str, Any]:
    """The `meta` that every checkpoint of a run shares."""
    return {
        "format_version": FORMAT_VERSION,
        "shiftvit_mm": __version__,
        "task": Task.of(cfg).value,
        "config": plain(cfg.to_dict()),
        "dataset_meta": plain({k: metainfo[k] for k in _DATASET_KEYS if k in metainfo}),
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


class CheckpointStore:
    def __init__(self, work_dir: Path, keep: int = 3) -> None:
        self.last = work_dir / "last.pth"
        self.best = work_dir / "best.pth"
        self._earlier = work_dir / "checkpoints"
        self._keep = keep
        self._step_in_last: int | None = None

    def save(self, content: dict[str, Any]) -> None:
        write_checkpoint(self.last, content, before_replacing=self._set_last_aside)
        self._step_in_last = content["meta"]["step"]
        if self._keep > 0:
            for path in self.newest_first()[self._keep :]:
                path.unlink()

    def newest_first(self) -> list[Path]:
        earlier = sorted(self._earlier.glob("step_*.pth"), reverse=True)
        return [self.last, *earlier] if self.last.exists() else earlier

    def latest_valid(self) -> tuple[Path, Checkpoint] | None:
        """The newest checkpoint that can be read. Damaged ones are named and passed over."""
        for path in self.newest_first():
            try:
                checkpoint = read_checkpoint(path)
            except DamagedCheckpointError:
                say(f"{path} is cut short or damaged, so it is passed over.")
                continue
            require_resumable(path, checkpoint)
            if path == self.last:
                self._step_in_last = checkpoint.meta["step"]
            return path, checkpoint
        return None

    def _set_last_aside(self) -> None:
        if self._step_in_last is not None:
            self._earlier.mkdir(exist_ok=True)
            self.last.replace(self._earlier / f"step_{self._step_in_last:08d}.pth")


def require_resumable(path: Path, checkpoint: Checkpoint) -> None:
    if "training" not in checkpoint.extras:
        raise UserError(
            f"{path} holds no training state of ours to resume. Resume from a last.pth, or start a "
            "new run from these weights with --pretrained."
        )
