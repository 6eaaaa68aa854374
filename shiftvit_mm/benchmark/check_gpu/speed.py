"""Time the fused model beside other models, and compare the ratios with the goals."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

from ...models import ShiftViT
from ...ops.dispatch import autocast
from ..baseline import BaselineShiftViT
from ..candidates import BUILDERS, COMPILED, Candidate, Case
from ..isolation import isolated
from ..machine import saved_bytes
from ..timing import interleave, time_once
from .compare import DTYPES, Verdict
from .plan import Plan
from .workers import check_deadline, describe_failure, time_limit

_BASELINE = "baseline" + COMPILED
_STOCK_SWINS = ("timm-swin" + COMPILED, "mmdet-swin")
COMPILED_MODELS = (_BASELINE, _STOCK_SWINS[0])
EAGER_MODELS = ("fused", "reference", "baseline", "swin", _STOCK_SWINS[1])
Row = dict[str, Any]
Call = Callable[[str], Any]


class _Goal(NamedTuple):
    """The lowest of the peers' figures must be at least `ratio` times ours."""

    name: str
    figure: str
    peers: tuple[str, ...]
    ratio: float


_INFERENCE_GOALS = (
    _Goal("speed over the compiled baseline", "ms", (_BASELINE,), 2),
    _Goal("speed over the fastest stock Swin-T", "ms", _STOCK_SWINS, 2),
)
_TRAINING_GOALS = (
    *_INFERENCE_GOALS,
    _Goal("the baseline's activations over ours", "activations_mb", ("baseline",), 2),
)


class SpeedCase(Case):
    """A case that may also be in fp16, the only 16-bit type that Triton's interpreter has."""

    @property
    def autocast_dtype(self) -> torch.dtype:
        return DTYPES[self.dtype]


class _TimedModel(Candidate):
    """A candidate that gives the GPU's memory back between its turns, so that all fit at once."""

    def __init__(self, name: str, case: Case, plan: Plan, ready_by: float, done_by: float) -> None:
        self.case, self.plan, self.deadline = case, plan, done_by
        with time_limit(ready_by):
            self.model = _build(name.removesuffix(COMPILED), case, plan)
            self.model.to(case.device).train(case.train)
            self.images = torch.randn(case.shape[0], 3, *case.shape[1:], device=case.device)
            self.forward = self.model
            if name.endswith(COMPILED):
                self.forward = torch.compile(self.model, backend=plan.compiler)
                self._steps(1)
                torch.cuda.empty_cache()

    def time(self) -> float:
        with time_limit(self.deadline):
            self._steps(1)  # Refills the allocator's cache.
            count = self.plan.steps_per_round
            seconds = time_once(lambda: self._steps(count)) / count
            torch.cuda.empty_cache()
        return seconds

    def activations_mb(self) -> float:
        with time_limit(self.deadline), autocast(self.case.device, self.case.autocast_dtype):
            kept = saved_bytes(self.model, lambda: self.model(self.images))
        torch.cuda.empty_cache()
        return kept / 1e6

    def _steps(self, count: int) -> None:
        for _ in range(count):
            self._step(self.forward, self.images)


def _build(name: str, case: Case, plan: Plan) -> nn.Module:
    arch = plan.archs[case.arch]
    if name in ("fused", "reference"):
        return ShiftViT(arch, impl=name)
    return BaselineShiftViT(**arch) if name == "baseline" else BUILDERS[name](case)


class Comparison(ExitStack):
    """One case's models, each in a process that lives until this is closed."""

    def __init__(self, case: Case, plan: Plan, pool: Executor, deadline: float) -> None:
        super().__init__()
        self.case, self.plan, self.pool, self.deadline = case, plan, pool, deadline
        self.workers: dict[str, Future[Call]] = {}

    def start_models(self, names: tuple[str, ...], ready_by: float) -> None:
        """Build these models, and compile those that are to be, in the background."""

        def start(name: str) -> Call:
            check_deadline(ready_by)
            arguments = (name, self.case, self.plan, ready_by, self.deadline)
            return self.enter_context(isolated(_TimedModel, *arguments))

        self.workers |= {name: self.pool.submit(start, name) for name in names}

    def run(self) -> tuple[list[Row], dict[str, Verdict]]:
        """A row for each model that ran, and verdicts on the goals and on those that did not."""
        calls, verdicts = {}, {}
        for worker in self.workers.values():
            worker.exception()  # Waits, so that nothing is timed beside a process that starts.
        for name, worker in self.workers.items():
            try:
                worker.result()("time")
                calls[name] = worker.result()
            except Exception as error:
                verdicts[f"{self.case}: {name}"] = describe_failure(error)
        timers = {name: partial(call, "time") for name, call in calls.items()}
        timings = interleave(timers, self.plan.rounds, warmups=0)
        rows = {
            name: dict(
                timing.row(self.case, name),
                activations_mb=calls[name]("activations_mb")
                if self.case.train and name in EAGER_MODELS
                else None,
            )
            for name, timing in timings.items()
        }
        for goal in _TRAINING_GOALS if self.case.train else _INFERENCE_GOALS:
            verdicts[f"{self.case}: {goal.name}"] = _judge_goal(goal, rows, self.plan)
        return list(rows.values()), verdicts


def _judge_goal(goal: _Goal, rows: Mapping[str, Row], plan: Plan) -> Verdict:
    if missing := [name for name in ("fused", *goal.peers) if name not in rows]:
        return dict(passed=False, note=f"no figure for {', '.join(missing)}")
    ratio = min(rows[name][goal.figure] for name in goal.peers) / rows["fused"][goal.figure]
    if plan.device != "cuda":
        return dict(passed=None, note="needs a GPU; its models ran")
    return dict(passed=ratio >= goal.ratio, ratio=ratio, note=f"{ratio:.2f}x of {goal.ratio}x")
