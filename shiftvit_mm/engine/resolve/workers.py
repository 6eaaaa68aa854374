"""How many processes load a config's data."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from mmengine import Config

from ...data.parallel import usable_cores

_CORES_PER_WORKER_WITHOUT_GPU = 4


def fit_workers(cfg: Config, loader: str, cfg_options: Mapping[str, Any] | None = None) -> None:
    """Keep a loader's workers within the cores that this process can count on, unless asked."""
    settings = cfg[loader]
    # Idle workers would die of a stop signal and take the run down before it saves.
    settings.persistent_workers = False
    if f"{loader}.num_workers" in (cfg_options or {}):
        return
    share = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    spare = share - 1 if torch.cuda.is_available() else share // _CORES_PER_WORKER_WITHOUT_GPU
    settings.num_workers = max(0, min(settings.get("num_workers", 0), spare))
