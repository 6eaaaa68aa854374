"""Run a step in this process or through torchrun, or leave it to Slurm."""

import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..apis.test import test
from ..apis.train import train
from ..errors import UserError
from ..utils.files import write_text
from ..utils.outputs import output_folder
from .jobs import PlannedJob, Step
from .request import Request

_COMMANDS: dict[str, Callable[..., object]] = {"train": train, "test": test}
_POSITIONAL = ("config", "checkpoint")
_CORES_PER_GPU = 8


def command_line(step: Step, processes: int) -> list[str]:
    files = [str(step.arguments[name]) for name in _POSITIONAL if name in step.arguments]
    options = {name: value for name, value in step.arguments.items() if name not in _POSITIONAL}
    launcher = ["launch", str(processes)] if processes > 1 else []
    return [sys.executable, "-m", "shiftvit_mm", *launcher, step.command, *files, *_flags(options)]


def run_step(step: Step, processes: int) -> None:
    if processes == 1:
        _COMMANDS[step.command](**step.arguments)
    elif status := _wait_for(command_line(step, processes)):
        raise UserError(f"`{step.command}` ended with status {status}. Its error is above.")


def write_slurm_scripts(request: Request, plan: Sequence[PlannedJob]) -> Path:
    """Write a job per unfinished row, and return the script that submits them in order."""
    folder = (request.root / f"slurm_{request.table_name}").absolute()
    unfinished = {planned.job.row.name: planned for planned in plan if planned.steps}
    lines = ["#!/usr/bin/env bash", "set -euo pipefail", 'cd "$(dirname "$0")"']
    scripts = ["submit.sh", *(f"{name}.sbatch" for name in unfinished)]
    with output_folder(folder, scripts, overwrite=True):
        for name, planned in unfinished.items():
            write_text(folder / f"{name}.sbatch", _job_script(request, planned))
            first = planned.depends_on
            wait = f' --dependency="afterok:${{{first}%%;*}}"' if first in unfinished else ""
            lines += [
                f'{name}=$(sbatch --parsable{wait} "$@" {name}.sbatch)',
                f'echo "{name} ${name}"',
            ]
        submit = folder / "submit.sh"
        write_text(submit, "\n".join(lines) + "\n")
        submit.chmod(0o755)
    return submit


def _job_script(request: Request, planned: PlannedJob) -> str:
    row = planned.job.row
    options = dict(
        rows=row.name,
        work_dir=request.work_dir,
        quick=request.quick,
        iters=request.iters,
        gpus=request.processes,
        memory_gb=request.memory_gb,
        cfg_options=request.cfg_options,
    )
    command = [sys.executable, "-m", "shiftvit_mm", "reproduce", request.table_name]
    for name, folder in request.data.items():
        command += ["--data-for", name, str(folder.absolute())]
    for name, source in request.checkpoints.items():
        if name in (row.name, row.starts_from):
            command += ["--checkpoint", name, source]
    resources = {
        "job-name": row.name,
        "output": "%x-%j.log",
        "nodes": 1,
        "ntasks": 1,
        "gres": f"gpu:{request.processes}",
        "cpus-per-task": _CORES_PER_GPU * request.processes,
    }
    return "\n".join(
        [
            "#!/usr/bin/env bash",
            *(f"#SBATCH --{name}={value}" for name, value in resources.items()),
            "set -euo pipefail",
            f"cd {shlex.quote(str(Path.cwd()))}",
            f"exec {shlex.join([*command, *_flags(options)])}\n",
        ]
    )


def _flags(options: Mapping[str, Any]) -> list[str]:
    flags = []
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(value, Mapping) and value:
            flags += [flag, *(f"{key}={item}" for key, item in value.items())]
        elif name == "amp" and value is False:
            flags.append("--no-amp")
        elif value:
            flags.append(flag if value is True else f"{flag}={value}")
    return flags


def _wait_for(command: list[str]) -> int:
    """On Ctrl-C or SIGTERM, let the workers save before this process ends."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    child = subprocess.Popen(command)
    try:
        return child.wait()
    finally:
        child.terminate()
        child.wait()
        signal.signal(signal.SIGTERM, previous)
