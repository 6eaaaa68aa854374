"""mmengine's launcher and its DDP wrapping assume CUDA."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import torch.distributed
from mmengine.device import get_device
from torch import nn

from .cpu_sync_batch_norm import with_cpu_sync_batch_norm


def allow_cpu(runner_package: ModuleType) -> None:
    """On a machine with no GPU, use gloo and wrap models without device ids.

    Args:
        runner_package: The package `mmengine.runner`.
    """
    if get_device() != "cpu":
        return
    from mmengine.dist import utils
    from mmengine.model import is_model_wrapper

    stock_wrap_model = runner_package.Runner.wrap_model

    def start_gloo(backend: str, init_backend: str = "torch", **options: Any) -> None:
        torch.distributed.init_process_group("gloo", **options)

    def wrap_model(runner: Any, wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        if not runner.distributed or wrapper_cfg is not None or is_model_wrapper(model):
            return stock_wrap_model(runner, wrapper_cfg, model)
        return wrap_for_gloo(runner.cfg, model)

    utils._init_dist_pytorch = start_gloo
    runner_package.Runner.wrap_model = wrap_model


def wrap_for_gloo(cfg: Mapping[str, Any], model: nn.Module) -> nn.Module:
    """Wrap a model on the CPU for DDP, with the config's `sync_bn` and `find_unused_parameters`."""
    from mmengine.model import MMDistributedDataParallel

    if cfg.get("sync_bn"):
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    return MMDistributedDataParallel(
        with_cpu_sync_batch_norm(model),
        broadcast_buffers=False,
        find_unused_parameters=cfg.get("find_unused_parameters", False),
    )
