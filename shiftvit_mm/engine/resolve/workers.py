"""How many processes load a config's data."""

import os

import torch
from mmengine import Config

from ...data.parallel import usable_cores
from ...utils.user_settings import UserSettings

_CORES_PER_WORKER_WITHOUT_GPU = 4
# Each one holds two batches in shared memory.
_MOST_WORKERS = 24


def fit_workers(
    cfg: Config, loader: str, device: torch.device, settings: UserSettings | None = None
) -> None:
    """Give a loader the workers that its batch needs, within this process's share of the cores.

    A number in the user's config is an upper limit, and one in `--cfg-options` is kept.
    """
    entry, key, settings = cfg[loader], f"{loader}.num_workers", settings or UserSettings()
    # Idle workers would die of a stop signal and take the run down before it saves.
    entry.persistent_workers = False
    if key in settings.options:
        return
    wanted = entry.get("num_workers", 0)
    cores = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if device.type == "cpu":
        spare = cores // _CORES_PER_WORKER_WITHOUT_GPU
    else:
        spare = cores - 1
        if not settings.sets(key):
            wanted = max(wanted, min(entry.get("batch_size", 1) // 2, _MOST_WORKERS))
    entry.num_workers = max(0, min(wanted, spare))
