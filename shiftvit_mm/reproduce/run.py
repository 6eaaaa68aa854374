"""Run a request, write its Slurm jobs, or print its plan."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from ..engine.failures import explain_failures
from ..errors import UserError
from ..utils.console import say
from .checks import preflight
from .jobs import Job, plan_jobs
from .launch import command_line, run_step, write_slurm_scripts
from .report_files import write_report
from .request import Request
from .results import cache_cost


@dataclass(frozen=True)
class Outcome:
    """`failures` gives the reason for each row that did not finish."""

    report: Path
    failures: dict[str, str]


@explain_failures()
def reproduce(request: Request) -> Outcome:
    """Train, score and report. A row that fails stops only the rows that start from it.

    Args:
        request: The table, its chosen rows, and their data and weights.

    Example:
        >>> reproduce(Request("imagenet", ["shift_t_imagenet"], quick=True)).report
        PosixPath('work_dirs/reproduce/quick_imagenet/imagenet.md')
    """
    plan = plan_jobs(request)
    preflight(request, plan)
    failures: dict[str, str] = {}
    for number, planned in enumerate(plan, 1):
        name = planned.job.row.name
        say(f"[{number}/{len(plan)}] {name}" + ": finished earlier" * (not planned.steps))
        try:
            if planned.depends_on in failures:
                raise UserError(f"It starts from {planned.depends_on}, which failed.")
            for step in planned.steps:
                run_step(step, request.processes)
        except UserError as error:
            say(f"{name} failed. {error}")
            failures[name] = str(error)
        if planned.steps:
            write_report(request)
    return Outcome(_measure_and_report(request, [planned.job for planned in plan]), failures)


@explain_failures()
def report(request: Request) -> Path:
    """Measure the chosen rows' costs, which needs no data, and report what has been run."""
    return _measure_and_report(request, [Job(row, request) for row in request.rows])


@explain_failures()
def prepare_slurm(request: Request) -> Path:
    """Check everything as a run would, and return a script that submits a job per row."""
    plan = plan_jobs(request)
    preflight(request, plan)
    return write_slurm_scripts(request, plan)


def describe_plan(request: Request) -> str:
    lines = [f"# {request.table.title}"]
    for planned in plan_jobs(request):
        name = planned.job.row.name
        state = f", after {planned.depends_on}" if planned.depends_on else ""
        lines += ["", f"# {name}{state if planned.steps else ': finished'}"]
        lines += [shlex.join(command_line(step, request.processes)) for step in planned.steps]
    return "\n".join([*lines, "", f"# Then the report, {request.table_name}.md, .csv and .png."])


def _measure_and_report(request: Request, jobs: list[Job]) -> Path:
    say("Measuring parameters, multiply-adds and speed.")
    for job in jobs:
        if job.row in request.table.rows:
            cache_cost(job)
    return write_report(request)
