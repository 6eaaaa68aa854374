"""Save and restore the optimizer and its schedule, under the same recipe or a changed one."""

from collections.abc import Mapping
from typing import Any

from mmengine.optim import OptimWrapper
from torch import nn

from ...checkpoint.writing import to_builtins
from ...errors import UserError

_SCHEDULE_PARTS = ("optim_wrapper", "param_scheduler")


def optimizer_state(
    model: nn.Module, wrapper: OptimWrapper, schedulers: list[Any]
) -> dict[str, Any]:
    state = wrapper.optimizer.state
    return {
        "type": type(wrapper.optimizer).__name__,
        # By name, so that a change of grouping cannot hand one tensor another's moments.
        "moments": {name: state[p] for name, p in model.named_parameters() if p in state},
        "groups": [
            to_builtins({key: value for key, value in group.items() if key != "params"})
            for group in wrapper.param_groups
        ],
        # A one-cycle scheduler counts one of its own methods as state.
        "schedulers": [
            {key: value for key, value in scheduler.state_dict().items() if not callable(value)}
            for scheduler in schedulers
        ],
    }


def restore_optimizer(
    model: nn.Module,
    wrapper: OptimWrapper,
    schedulers: list[Any],
    saved: Mapping[str, Any],
    *,
    step: int,
    changes: list[str],
) -> None:
    optimizer = wrapper.optimizer
    if saved["type"] != type(optimizer).__name__:
        raise UserError(
            f"The run used {saved['type']} and cannot resume with {type(optimizer).__name__}. "
            "Start a new run from its weights with --pretrained."
        )
    names = {parameter: name for name, parameter in model.named_parameters()}
    ordered = [names[p] for group in optimizer.param_groups for p in group["params"]]
    moments = {i: saved["moments"][n] for i, n in enumerate(ordered) if n in saved["moments"]}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})

    if any(change.startswith((*_SCHEDULE_PARTS, "model")) for change in changes):
        # mmengine's schedulers build each value on the last, so the new ones run from the start.
        for _ in range(step):
            for scheduler in schedulers:
                scheduler.step()
        return
    for group, settings in zip(wrapper.param_groups, saved["groups"], strict=True):
        group.update(settings)
    for scheduler, state in zip(schedulers, saved["schedulers"], strict=True):
        scheduler.load_state_dict(state)
