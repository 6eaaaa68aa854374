"""A model's parameters, multiply-adds, speed and largest batch."""

from dataclasses import dataclass, replace
from functools import partial
from statistics import median

import torch
from mmengine import Config
from torch.utils.flop_counter import FlopCounterMode

from ..benchmark.largest_batch import largest_batch
from ..benchmark.stock import with_stock_heads
from ..benchmark.timing import time_once
from ..models.build import build_model
from ..models.vit import VitBlock
from ..ops.dispatch import select_device
from ..pruning.configs import slim_config
from ..tasks import task_of

_CPU_BATCH = 8
_CPU_PASSES = 3
_GPU_PASSES = 20


@dataclass(frozen=True)
class Cost:
    """None stands for what has not been measured."""

    parameters: int | None = None
    gmacs: float | None = None
    images_per_second: float | None = None
    largest_batch: int | None = None


def count_flops(cfg: Config, *, quick: bool = False) -> Cost:
    """Count the function as published: our faster heads and ViT skip some of its work."""
    workload = task_of(cfg).workload
    # Without storage nothing is computed, and the fused block and attention run as plain products.
    model = build_model(with_stock_heads(slim_config(cfg))).eval().requires_grad_(False).to("meta")
    for module in model.modules():
        if isinstance(module, VitBlock):
            module.class_token_only = False
    with FlopCounterMode(display=False) as counter:
        workload.forward(model, torch.empty(1, 3, *workload.input_size(quick), device="meta"))
    return Cost(sum(p.numel() for p in model.parameters()), counter.get_total_flops() / 2e9)


@torch.no_grad()
def measure_cost(cfg: Config, *, quick: bool, memory_gb: float | None) -> Cost:
    """Count, then time the network in float32. With `memory_gb`, also find the largest batch."""
    workload, device = task_of(cfg).workload, select_device()
    model = build_model(slim_config(cfg)).eval().to(device)
    run = partial(workload.forward, model)
    on_cpu = min(workload.batch, _CPU_BATCH), _CPU_PASSES
    batch, passes = on_cpu if device.type == "cpu" else (workload.batch, _GPU_PASSES)
    images = torch.randn(batch, 3, *workload.input_size(quick), device=device)
    run(images)
    seconds = median(time_once(partial(run, images)) for _ in range(passes))
    return replace(
        count_flops(cfg, quick=quick),
        images_per_second=batch / seconds,
        largest_batch=largest_batch(model, run, images[0], memory_gb * 1e9) if memory_gb else None,
    )
