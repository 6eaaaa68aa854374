"""Run the checks in parallel while the other models compile, and then time on an idle GPU."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from unittest.mock import patch

import torch

from ...errors import UserError, check_choices
from ...ops.kernels import support
from ...utils.files import write_json
from ..machine import describe_machine
from ..report import Report
from . import accuracy, boxes, detectors, integration, masks, sanitizer, steps, training
from .compare import Verdict
from .plan import FULL, REHEARSAL, Plan
from .speed import COMPILED_MODELS, EAGER_MODELS, Comparison, Row, SpeedCase
from .workers import describe_failure, run_check

_PARALLEL_CHECKS = {
    "sanitizer": sanitizer.check_sanitizer,
    "training": training.check_training,
    "detectors": detectors.check_detectors,
    "compile": integration.check_compile,
    "repeatable": integration.check_repeatable,
    "with_cp": integration.check_with_cp,
    "ddp": integration.check_ddp,
    "cuda_graph": integration.check_cuda_graph,
    "masks": masks.check_masks,
    "steps": steps.check_steps,
}
PARTS = ("errors", *_PARALLEL_CHECKS, "speed", "boxes", "large")
_SHARE_BEFORE_TIMING = 0.6
# Each of the many processes would otherwise take every core.
_SHARING_CORES = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "4"}
_STATUS = {True: "ok", False: "FAILED", None: "not run"}
_COLUMNS = {
    "ms": ("median ms", "{:.2f}"),
    "spread": ("spread", "{:.0%}"),
    "activations_mb": ("activations MB", "{:.0f}"),
}


@dataclass
class Outcome:
    """A verdict's `passed` is None for what a rehearsal cannot judge."""

    path: Path
    machine: str
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    timings: list[Row] = field(default_factory=list)
    started: float = field(default_factory=time.time)

    @property
    def has_failed(self) -> bool:
        return any(verdict["passed"] is False for verdict in self.verdicts.values())

    def record(self, verdicts: Mapping[str, Verdict]) -> None:
        """The file is written each time, so that a run cut short leaves what it found."""
        self.verdicts |= verdicts
        summary = dict(machine=self.machine, seconds=time.time() - self.started)
        write_json(self.path, summary | dict(checks=self.verdicts, timings=self.timings))

    def table(self) -> str:
        lines = [self.machine]
        if self.timings:
            lines = [Report(self.machine, self.timings, _COLUMNS).table()]
        for name, verdict in self.verdicts.items():
            note = verdict.get("note") or "; ".join(verdict.get("failed", ()))
            lines.append(f"{_STATUS[verdict['passed']]:8}{name}" + (f" ({note})" if note else ""))
        return "\n".join(lines)


def check_gpu(out: Path, *, only: Sequence[str] = PARTS, rehearse: bool = False) -> Outcome:
    """Check and time the Triton kernels.

    Args:
        out: The JSON file for the outcome. It must not exist.
        only: Which of `PARTS` to run.
        rehearse: Whether to run at toy sizes on the CPU, in Triton's interpreter.
    """
    check_choices("part", only, PARTS)
    if out.exists():
        raise UserError(f"{out} exists. Pass another --out.")
    plan = REHEARSAL if rehearse else FULL
    outcome = Outcome(out, _describe(plan))
    outcome.record({})
    settings = _SHARING_CORES | {"TRITON_INTERPRET": str(int(rehearse))}
    with patch.dict(os.environ, settings), ThreadPoolExecutor(plan.processes) as pool:
        _run(plan, only, pool, outcome)
    return outcome


def _describe(plan: Plan) -> str:
    device = torch.device(plan.device)
    if not support.HAS_TRITON:
        raise UserError("The kernels need Triton, which torch's CUDA builds for Linux bring along.")
    if plan is REHEARSAL:
        return f"A rehearsal in Triton {version('triton')}'s interpreter: its times mean nothing"
    if not (torch.cuda.is_available() and support.is_supported(device)):
        raise UserError(
            "The kernels need an NVIDIA GPU of compute capability 8.0 or more, and there is none "
            "here. Pass --rehearse to try this command on the CPU."
        )
    return f"{describe_machine(device)}, Triton {version('triton')}"


def _run(plan: Plan, only: Sequence[str], pool: ThreadPoolExecutor, outcome: Outcome) -> None:
    deadline = outcome.started + plan.seconds
    ready_by = (
        outcome.started + plan.seconds * _SHARE_BEFORE_TIMING if "speed" in only else deadline
    )
    checks: dict[str, Callable[[Plan], Verdict]] = {
        f"errors, {arch}": partial(accuracy.check_errors, arch=arch)
        for arch in plan.archs
        if "errors" in only
    }
    checks |= {name: check for name, check in _PARALLEL_CHECKS.items() if name in only}
    running = {
        name: pool.submit(run_check, check, plan, ready_by) for name, check in checks.items()
    }
    comparisons = [
        Comparison(
            SpeedCase(plan.arch, shape, plan.dtype, train, torch.device(plan.device)),
            plan,
            pool,
            deadline,
        )
        for train, shape in product((False, True), plan.timed_shapes)
        if "speed" in only
    ]
    for comparison in comparisons:
        comparison.start_models(COMPILED_MODELS, ready_by)
    for name, future in running.items():
        outcome.record({name: future.result()})
    wait([worker for comparison in comparisons for worker in comparison.workers.values()])

    for comparison in comparisons:
        try:
            with comparison:
                comparison.start_models(EAGER_MODELS, deadline)
                rows, verdicts = comparison.run()
        except Exception as error:
            rows, verdicts = [], {str(comparison.case): describe_failure(error)}
        outcome.timings += rows
        outcome.record(verdicts)
    if "boxes" in only:  # Alone, since it times its kernels.
        outcome.record({"boxes": run_check(boxes.check_boxes, plan, deadline)})
    if "large" in only:  # Last and alone, for the memory that it takes.
        outcome.record({"large": run_check(accuracy.check_large_inputs, plan, deadline)})
