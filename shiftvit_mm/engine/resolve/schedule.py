"""Restate mmengine's parameter schedulers in optimizer steps."""

import re
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ...errors import UserError
from ...utils.config import type_of

_KNOWN = re.compile(
    "(Linear|QuadraticWarmup|Constant|MultiStep|Step|CosineAnnealing|CosineRestart|Poly|"
    "Exponential|OneCycle|WarmupCosine)(LR|Momentum|ParamScheduler|WeightDecay)"
)
_WARMUPS = ("Linear", "QuadraticWarmup", "Constant")
_LONGEST_WARMUP_SHARE = 0.1


def schedulers_in_steps(
    schedulers: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    *,
    steps: int,
    steps_per_epoch: float,
    steps_per_iter: float,
    lr_scale: float,
    cap_warmup: bool,
) -> list[dict[str, Any]]:
    """Convert each scheduler, given how many steps an epoch and an iteration of it now take.

    With `cap_warmup`, a warm-up counted in iterations takes at most a tenth of the run: it
    does not shrink with the dataset as epochs do.
    """
    listed = [schedulers] if isinstance(schedulers, Mapping) else schedulers
    warmup_ends = {
        scheduler.get("end")
        for scheduler in listed
        if cap_warmup and _family(scheduler) in _WARMUPS and not scheduler.get("begin")
    }

    def to_step(point: float, by_epoch: bool) -> int:
        if by_epoch:
            return round(point * steps_per_epoch)
        longest = steps * _LONGEST_WARMUP_SHARE if point in warmup_ends else float("inf")
        return round(min(point * steps_per_iter, longest))

    converted = []
    for scheduler in listed:
        by_epoch = scheduler.get("by_epoch", True)
        new = {**scheduler, "by_epoch": False, "begin": 0, "end": steps}
        new.pop("convert_to_iter_based", None)
        for key in {"begin", "end"} & set(scheduler):
            new[key] = to_step(scheduler[key], by_epoch)
        for key in {"T_max", "step_size", "total_steps"} & set(scheduler):
            new[key] = scheduler[key] and max(1, to_step(scheduler[key], by_epoch))
        if "milestones" in new:
            new["milestones"] = [max(1, to_step(point, by_epoch)) for point in new["milestones"]]
        if "periods" in new:  # Rounding each period would let the restarts drift.
            ends = [to_step(end, by_epoch) for end in accumulate(new["periods"], initial=0)]
            new["periods"] = [max(1, end - start) for start, end in pairwise(ends)]
        if _family(new) == "Exponential":
            new["gamma"] **= 1 / (steps_per_epoch if by_epoch else steps_per_iter)
        if _family(new) == "OneCycle":
            _fit_cycle(new)
        if _family(new) == "WarmupCosine":
            _fit_epochs(new, steps_per_epoch if by_epoch else 1)
        if "LR" in type_of(new) or new.get("param_name") == "lr":
            for key in filter(new.get, ("eta_min", "eta_max")):
                new[key] = np.multiply(new[key], lr_scale).tolist()
        # A ramp of one step would set its first value and never leave it.
        if new["end"] - new["begin"] >= (2 if _family(scheduler) in _WARMUPS else 1):
            converted.append(new)
    return converted


def _fit_cycle(cycle: dict[str, Any]) -> None:
    """mmengine raises an error past `total_steps`, and divides by zero in a rise of one step."""
    length = cycle.get("total_steps") or cycle["end"] - cycle["begin"]
    cycle["end"] = min(cycle["end"], cycle["begin"] + length)
    if cycle.get("pct_start", 0.3) * length == 1:
        cycle["pct_start"] = 0.999 / length


def _fit_epochs(cosine: dict[str, Any], steps_per_epoch: float) -> None:
    """It keeps the recipe's epochs, however many steps each takes. One step is no warm-up."""
    steps = cosine["end"] - cosine["begin"]
    cosine["epochs"] = cosine.get("epochs") or max(1, round(steps / steps_per_epoch))
    if cosine.get("warmup_epochs", 0) * steps <= cosine["epochs"]:
        cosine["warmup_epochs"] = 0


def _family(scheduler: Mapping[str, Any]) -> str:
    known = _KNOWN.match(type_of(scheduler))
    if known is None:
        raise UserError(
            f"The scheduler {scheduler.get('type')} cannot be restated in optimizer steps. Use a "
            "linear, constant, step, cosine, polynomial, exponential or one-cycle one, or train "
            "with the library's own script, through `shiftvit-mm run`."
        )
    return known[1]
