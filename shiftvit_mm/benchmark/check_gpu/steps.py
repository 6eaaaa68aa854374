"""Whether UperNet and the classifier train without waits, and alike under a CUDA graph."""

import warnings
from contextlib import nullcontext
from itertools import product
from typing import Any

import torch
from mmengine.model import MMDistributedDataParallel
from mmengine.optim import OptimWrapper
from torch import Tensor, nn

from ...engine.loops.graph_safety import is_graph_safe
from ...engine.loops.graphs import recorder_for, waits_treated_as
from ...engine.loops.sampler import MicroBatch, seed_everything
from ...engine.loops.step import TrainStep
from ...models.build import build_model
from ...ops.upsampled_loss import in_bands, in_kernel, kernel_works
from ...tasks import task_of
from ...utils.config_files import load_config
from .compare import DTYPES, Verdict, all_of
from .integration import one_process_group
from .plan import Plan

_SIDES = {
    "upernet_shift_t_light_ade20k": 128,
    "shift_t_light_imagenet": 64,
    "swin_t_imagenet": 64,
    "attention_removal/deit_t_25_imagenet": 224,
}
_STEPS, _ACCUMULATION, _IMAGES = 7, 2, 4
_LEAST_DRIFT = 0.01


class _Unchanged(nn.Module):
    def forward(self, batch: dict[str, Any], training: bool) -> dict[str, Any]:
        return batch


def check_steps(plan: Plan) -> Verdict:
    """Each model takes accumulated steps in one process under DDP, eagerly and as a graph."""
    if plan.device != "cuda":
        return dict(passed=None, note="needs a GPU")
    cases = [*product(_SIDES, plan.dtypes[:1]), *product([*_SIDES][:1], plan.dtypes[1:])]
    with one_process_group(plan.device):
        verdicts = {f"{name}, {dtype}": judge_steps(name, dtype, "cuda") for name, dtype in cases}
    losses = {f"the loss at stride {s}": judge_loss(150, 512, s, "cuda") for s in (4, 16)}
    return all_of(verdicts | losses)


def judge_loss(classes: int, side: int, stride: int, device: str) -> Verdict:
    """The segmentation loss's kernel against plain PyTorch in float64, at a recipe's size."""
    logits = 3 * torch.randn(2, classes, side // stride, side // stride, device=device)
    labels = torch.randint(classes, (2, side, side), device=device)
    found = in_kernel(logits, labels, labels > 0, False)
    exact = in_bands(logits.double(), labels, labels > 0, False)
    errors = [float((found[n] - exact[n]).norm() / exact[n].norm()) for n in (0, 2)]
    is_close = all(error < 1e-4 for error in errors) and abs(int(found[1] - exact[1])) <= 2
    return dict(passed=is_close and kernel_works(logits.device, classes))


def judge_steps(config: str, dtype: str, device: str) -> Verdict:
    """The graph must be in use, and move the weights as eager steps do, within their own drift."""
    eager, control = (_train(config, dtype, device, graph=False)[0] for _ in range(2))
    with warnings.catch_warnings(record=True) as caught:
        moved, replayed = _train(config, dtype, device, graph=True)
    error, drift = (float((each - eager).norm() / eager.norm()) for each in (moved, control))
    failed = [] if replayed else ["no graph was used", *(str(each.message) for each in caught)]
    if not error <= max(4 * drift, _LEAST_DRIFT):
        failed.append(f"the update is off by {error:.2g}, and a second eager run's by {drift:.2g}")
    return dict(passed=not failed, failed=failed)


def _train(config: str, dtype: str, device: str, graph: bool) -> tuple[Tensor, bool]:
    """Return how far each weight moved, and whether a graph moved it. A wait raises an error."""
    cfg, side = load_config(config, {"model.backbone.init_cfg": None}), _SIDES[config]
    seed_everything(0)
    model: Any = build_model(cfg).to(device).train()
    model.data_preprocessor = _Unchanged()
    start = nn.utils.parameters_to_vector(model.parameters()).detach()
    wrapped = MMDistributedDataParallel(module=model, broadcast_buffers=False)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, fused=True)
    wrapper = OptimWrapper(optimizer, clip_grad=dict(max_norm=1.0))
    step = TrainStep(wrapped, wrapper, _ACCUMULATION, DTYPES[dtype])
    if graph and is_graph_safe(wrapped, ()) and (recorder := recorder_for(step.device)):
        step.use_graph(recorder)
    samples = [task_of(cfg).workload.label_image((side, side)).to(device)] * _IMAGES
    images = torch.randn(_STEPS, _ACCUMULATION, _IMAGES, 3, side, side, device=device)
    for number, inputs in enumerate(images, start=1):
        batches = [
            (MicroBatch([], 0, 10 * number + part), dict(inputs=each, data_samples=samples))
            for part, each in enumerate(inputs)
        ]
        is_watched = number == _STEPS and device == "cuda"
        with waits_treated_as("error") if is_watched else nullcontext():
            step.update(step.accumulate(batches))
    return nn.utils.parameters_to_vector(model.parameters()).detach() - start, step.replays
