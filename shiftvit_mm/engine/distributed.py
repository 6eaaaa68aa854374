"""Join the other processes of a run."""

import gc
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any

import torch
import torch.distributed
from mmengine import Config
from mmengine.dist import barrier, init_dist, is_distributed, is_main_process
from mmengine.utils.dl_utils import set_multi_processing

from ..errors import UserError
from ..ops.dispatch import select_device

# The others wait while the first process checks a large dataset, or downloads weights.
_TIMEOUT_SECONDS = 3600
# What each launcher calls a process's number on its machine.
_LOCAL_RANKS = {"slurm": "SLURM_LOCALID", "mpi": "OMPI_COMM_WORLD_LOCAL_RANK"}


@contextmanager
def process_group(cfg: Config, launcher: str, device_name: str | None) -> Iterator[torch.device]:
    """Join the processes that `launcher` started, if any, and yield this one's device."""
    if launcher == "none" and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        launcher = "pytorch"  # Under torchrun, separate runs in one folder are never meant.
    if launcher == "pytorch" and "RANK" not in os.environ:
        raise UserError(
            "--launcher pytorch needs torchrun. Use `shiftvit-mm launch GPUS train CONFIG`, "
            "or tools/dist_train.sh CONFIG GPUS."
        )
    if launcher == "slurm" and "SLURM_PROCID" not in os.environ:
        raise UserError("--launcher slurm needs srun: use tools/slurm_train.sh.")
    if local_rank := os.environ.get(_LOCAL_RANKS.get(launcher, "")):
        os.environ["LOCAL_RANK"] = local_rank
    device = select_device(device_name)
    cfg.launcher = launcher
    starts_group = launcher != "none" and not is_distributed()
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        if starts_group:
            _start_group(cfg.get("env_cfg", {}), launcher, device)
        yield device
        if starts_group:
            leave_group()


def _start_group(env_cfg: Mapping[str, Any], launcher: str, device: torch.device) -> None:
    set_multi_processing(**env_cfg.get("mp_cfg", {}))  # Or init_dist would choose `spawn`.
    options = {"timeout": _TIMEOUT_SECONDS, **env_cfg.get("dist_cfg", {})}
    if device.type == "cuda" and device == select_device("cuda"):
        init_dist(launcher, **options, device_id=device)
    elif device.type == "cpu" and launcher == "pytorch":
        torch.distributed.init_process_group("gloo", timeout=timedelta(seconds=options["timeout"]))
    else:
        raise UserError(
            f"--launcher {launcher} cannot run on {device}. Each process takes its own GPU: leave "
            "--device out, and choose the cards with CUDA_VISIBLE_DEVICES."
        )


def leave_group() -> None:
    barrier()
    # A finished DDP model keeps the group's threads alive, and one that is still at work when
    # Python shuts down aborts the process.
    gc.collect()
    torch.distributed.destroy_process_group()


@contextmanager
def main_process_first() -> Iterator[None]:
    """Let the first process, then the first of each other machine, fill a cache for the rest."""
    turn = 0 if is_main_process() else 1 if os.environ.get("LOCAL_RANK") == "0" else 2
    for _ in range(turn):
        barrier()
    yield
    for _ in range(2 - turn):
        barrier()


@contextmanager
def without_collectives() -> Iterator[None]:
    """Have the libraries compute as if alone, for work that the processes do not do in step."""
    is_initialized = torch.distributed.is_initialized
    torch.distributed.is_initialized = lambda: False
    try:
        yield
    finally:
        torch.distributed.is_initialized = is_initialized
