"""Whole detectors: the batched step against mmdet's own heads, and whether it waits."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from ...engine.loops.graphs import waits_treated_as
from ...engine.loops.loader import collate_function
from ...engine.loops.prefetch import map_tensors
from ...models.build import build_model, library_scope
from ...tasks import task_of
from ...utils.config_files import load_config
from ..stock import with_stock_heads
from .compare import Verdict, all_of, autocast
from .plan import Plan

# In float32. Rounding moves a few RoIs across a threshold, and a few values across a ReLU.
_MOST_ERROR = 0.01


def check_detectors(plan: Plan) -> Verdict:
    """Both sides get the same proposals, and sample the first candidates."""
    torch.backends.cudnn.allow_tf32 = False
    return all_of({name: _check(name, plan) for name in plan.detectors})


def _check(name: str, plan: Plan) -> Verdict:
    cfg = load_config(name)
    workload, (count, height, width) = task_of(cfg).workload, plan.detector_shape
    torch.manual_seed(0)
    models: list[Any] = [build_model(cfg), build_model(with_stock_heads(cfg))]
    weights = copy.deepcopy(models[0].state_dict())
    images = torch.randint(256, (count, 3, height, width), dtype=torch.uint8)
    batches = []
    for model in models:
        workload.fix_work(model)
        model.load_state_dict(weights)
        model.to(plan.device).train()
        items = [dict(inputs=x, data_samples=workload.label_image((height, width))) for x in images]
        batch = collate_function({}, model.data_preprocessor)(items)
        batches.append(map_tensors(lambda tensor: tensor.to(plan.device), batch))

    with library_scope(cfg), fixed_sampling():
        ours, stock = (_step(*pair) for pair in zip(models, batches, strict=True))
    errors = {key: ((ours[key] - stock[key]).norm() / stock[key].norm()).item() for key in stock}
    failed = [f"{key} is off by {e:.2g}" for key, e in errors.items() if not e < _MOST_ERROR]
    if plan.device == "cuda":
        _step(models[0], batches[0], plan.dtype)  # The kernels' checks at first use do wait.
        with waits_treated_as("error"):
            _step(models[0], batches[0], plan.dtype)
    return dict(passed=not failed, failed=failed, errors=errors)


def _step(model: Any, batch: dict[str, Any], dtype: str | None = None) -> dict[str, Tensor]:
    """The losses, and the gradient of each part of the model."""
    torch.manual_seed(0)
    model.zero_grad()
    inputs = model.data_preprocessor(batch, True)
    with autocast(inputs["inputs"].device.type, dtype):
        loss, terms = model.parse_losses(model(**inputs, mode="loss"))
    loss.backward()
    return {key: value.detach() for key, value in terms.items() if "loss" in key} | {
        f"the gradient of {name}": torch.cat([p.grad.flatten() for p in part.parameters()])
        for name, part in model.named_children()
        if name != "data_preprocessor"
    }


@contextmanager
def fixed_sampling() -> Iterator[None]:
    """Have our heads and mmdet's take the first candidates, in place of a random draw."""

    def falling_keys(candidates: Tensor) -> Tensor:
        keys = torch.linspace(1, 0, candidates.shape[1], device=candidates.device)
        return keys.expand(candidates.shape)

    with (
        patch("shiftvit_mm.models.detection.sampling.random_keys", falling_keys),
        patch(
            "mmdet.models.task_modules.RandomSampler.random_choice",
            lambda sampler, gallery, count: gallery[:count],
        ),
    ):
        yield
