"""Join the other processes of a run."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed
from mmengine import Config
from mmengine.dist import barrier, init_dist, is_distributed, is_main_process
from mmengine.utils.dl_utils import set_multi_processing

from ..errors import UserError


@contextmanager
def process_group(cfg: Config, launcher: str) -> Iterator[None]:
    if launcher == "none" and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        launcher = "pytorch"  # Under torchrun, separate runs in one folder are never meant.
    if launcher == "pytorch" and "RANK" not in os.environ:
        raise UserError(
            "--launcher pytorch needs torchrun. Use `shiftvit-mm launch GPUS train CONFIG`, "
            "or tools/dist_train.sh CONFIG GPUS."
        )
    if launcher == "slurm" and "SLURM_PROCID" not in os.environ:
        raise UserError("--launcher slurm needs srun: use tools/slurm_train.sh.")
    cfg.launcher = launcher
    starts_group = launcher != "none" and not is_distributed()
    if starts_group:
        env = cfg.get("env_cfg", {})
        set_multi_processing(**env.get("mp_cfg", {}))  # Or init_dist would choose `spawn`.
        init_dist(launcher, **env.get("dist_cfg", {}))
    yield
    if starts_group:
        leave_group()


def leave_group() -> None:
    barrier()
    # A finished DDP model keeps the group's threads alive, and one that is still at work when
    # Python shuts down aborts the process.
    gc.collect()
    torch.distributed.destroy_process_group()


@contextmanager
def main_process_first() -> Iterator[None]:
    """Let one process fill a download cache before the others read it."""
    if not is_main_process():
        barrier()
    yield
    if is_main_process():
        barrier()
