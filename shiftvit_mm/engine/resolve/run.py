"""The frozen record of a run."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmengine import Config

from ...checkpoint.writing import checkpoint_meta
from ...data import PreparedData
from ..spec import TrainingSpec
from ..work_dir.checkpoints import CheckpointStore
from .plan import Plan
from .starting_point import StartingPoint


@dataclass(frozen=True, kw_only=True)
class TestRun:
    """What scoring needs.

    Args:
        _cfg: The config as it runs. Read it through `cfg`.
        data: The checked dataset.
        work_dir: The folder for the log and the results.
        device: Where the model runs.
        val_dtype: The autocast type for scoring, or None for float32.
    """

    _cfg: Config
    data: PreparedData
    work_dir: Path
    device: torch.device
    val_dtype: torch.dtype | None

    @property
    def cfg(self) -> Config:
        """A copy of the config, so that neither we nor a library can edit the run's."""
        return deepcopy(self._cfg)


@dataclass(frozen=True, kw_only=True)
class Run(TestRun):
    """What training needs besides.

    Args:
        spec: The task's metrics, loader and step.
        dataset: The built training set.
        plan: The steps, the batch and the schedule, which `cfg` states too.
        dtype: The autocast type for training, or None for float32.
        checkpoints: Those in `work_dir`.
        start: The weights that it starts or resumes from.
    """

    spec: TrainingSpec
    dataset: Any
    plan: Plan
    dtype: torch.dtype | None
    checkpoints: CheckpointStore
    start: StartingPoint

    @cached_property
    def meta(self) -> dict[str, Any]:
        """What each of its checkpoints says about it."""
        meta = checkpoint_meta(self.data.report["task"], self._cfg, self.dataset.metainfo)
        return meta | {"data": self.data.fingerprint.to_meta()}

    @property
    def mark(self) -> dict[str, Any]:
        """What tells its folder from any other, without opening a checkpoint."""
        mark = {key: self.meta[key] for key in ("shiftvit_mm", "format_version", "task")}
        return mark | {"data": self.data.fingerprint.digest, "folder": self.data.fingerprint.folder}
