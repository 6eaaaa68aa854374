"""Preflight checks: find all that would stop a row, before the first one trains."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..checkpoint.download import fetch
from ..data import prepare_data
from ..errors import UserError
from ..models.build import library_scope
from ..utils.config_files import load_config
from ..utils.console import say
from ..utils.files import write_text
from .datasets import Dataset
from .jobs import Job, PlannedJob
from .record import Record, make_record, read_record, require_same, resume_record
from .report_files import claim_report
from .request import Request

_GENERATED_IMAGES = dict(train=128, val=16)


def preflight(request: Request, plan: Sequence[PlannedJob]) -> None:
    """Check the data, the weights and the rows' folders, then record how each row will run."""
    if request.root.exists():
        with claim_report(request):
            pass  # A file in the way of the report shows now, and not after the training.
    chosen = {row.name for row in request.rows}
    reports: dict[tuple[str, bool], dict[str, Any]] = {}
    records: dict[str, Record] = {}
    for planned in plan:
        job, name = planned.job, planned.job.row.name
        if not planned.steps and name not in chosen and (old := read_record(job.folder)):
            # Finished pretraining is taken as it is, so that its data need not be at hand.
            require_same(job, old, {"number of steps": request.steps if job.trains else None})
            records[name] = old
            continue
        key = job.row.dataset.name, job.trains
        if key not in reports:
            reports[key] = _check_data(job)
        new = make_record(job, reports[key], records.get(planned.depends_on or ""))
        will_train = any(step.command == "train" for step in planned.steps)
        records[name] = resume_record(job, new, will_train=will_train)
    unfinished = [planned.job for planned in plan if planned.steps]
    for job in unfinished:
        _fetch_weights(job)
    for job in unfinished:
        _write_record(job, records[job.row.name])


def _check_data(job: Job) -> dict[str, Any]:
    dataset, cfg = job.row.dataset, load_config(job.cfg)
    if (folder := job.request.generated_data(dataset)) and not folder.exists():
        _generate(dataset, folder)
    try:
        with library_scope(cfg):
            prepared = prepare_data(
                cfg, dataset.task.data, job.request.data_of(dataset), training=job.trains
            )
    except UserError as error:
        is_main = dataset is job.request.table.dataset
        flag = "--data" if is_main else f"--data-for {dataset.name}"
        raise UserError(f"{job.row.name} needs {dataset.title} ({flag} DIR). {error}") from error
    say(prepared.summary)
    return prepared.report


def _generate(dataset: Dataset, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent) as scratch:
        dataset.task.demo.write_shapes(Path(scratch, "data"), **_GENERATED_IMAGES)
        Path(scratch, "data").rename(folder)


def _fetch_weights(job: Job) -> None:
    name = job.row.name if job.checkpoint else job.row.starts_from
    try:
        if source := job.checkpoint or job.ready_pretrained:
            fetch(source)
    except UserError as error:
        raise UserError(f"{error} With a copy at hand, pass --checkpoint {name} FILE.") from error


def _write_record(job: Job, record: Record) -> None:
    if record.trial:
        say(f"{job.row.name} will be a trial, and no reproduction: {'; '.join(record.trial)}.")
    record.write(job.folder)
    if job.request.quick:
        write_text(job.config, job.cfg.pretty_text)
