"""Carry a request out, or say what that would take."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from ..engine.failures import explain_failures
from ..errors import UserError
from ..utils.console import say
from .checks import check_and_claim
from .jobs import Job, plan_work
from .launch import command_line, run_step, write_slurm_scripts
from .report_files import write_report
from .request import Request
from .results import measure_once


@dataclass(frozen=True)
class Outcome:
    """`failures` gives the reason for each row that did not finish."""

    report: Path
    failures: dict[str, str]


@explain_failures()
def reproduce(request: Request) -> Outcome:
    """Train, score and report. A row that fails stops only the rows that start from it."""
    plan = plan_work(request)
    check_and_claim(request, plan)
    failures: dict[str, str] = {}
    for number, work in enumerate(plan, 1):
        name = work.job.row.name
        say(f"[{number}/{len(plan)}] {name}" + ": finished earlier" * (not work.steps))
        try:
            if work.after in failures:
                raise UserError(f"It starts from {work.after}, which failed.")
            for step in work.steps:
                run_step(step, request.processes)
        except UserError as error:
            say(f"{name} failed. {error}")
            failures[name] = str(error)
        if work.steps:
            write_report(request)
    return Outcome(_measure_and_report(request, [work.job for work in plan]), failures)


@explain_failures()
def report(request: Request) -> Path:
    """Measure the chosen rows' costs, which needs no data, and report what has been run."""
    return _measure_and_report(request, [Job(row, request) for row in request.rows])


@explain_failures()
def prepare_slurm(request: Request) -> Path:
    """Check everything as a run would, and return a script that submits a job per row."""
    plan = plan_work(request)
    check_and_claim(request, plan)
    return write_slurm_scripts(request, plan)


def describe_plan(request: Request) -> str:
    lines = [f"# {request.table.title}"]
    for work in plan_work(request):
        name = work.job.row.name
        state = ": finished" if not work.steps else f", after {work.after}" if work.after else ""
        lines += ["", f"# {name}{state}"]
        lines += [shlex.join(command_line(step, request.processes)) for step in work.steps]
    return "\n".join([*lines, "", f"# Then the report, {request.table_name}.md, .csv and .png."])


def _measure_and_report(request: Request, jobs: list[Job]) -> Path:
    say("Measuring parameters, multiply-adds and speed.")
    for job in jobs:
        if job.row in request.table.rows:
            measure_once(job)
    return write_report(request)
