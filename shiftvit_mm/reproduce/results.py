"""Gather a table's results from its rows' folders."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from ..benchmark.machine import describe_machine
from ..evaluation.main_metrics import Metric
from ..ops.dispatch import select_device
from ..utils.files import write_json
from .costs import Cost, measure_cost
from .jobs import Job, scores_file
from .record import Record, read_record
from .request import Request
from .zoo import Row

_PAPERS_SYNC_BATCH = 16


@dataclass(frozen=True)
class Result:
    """One metric of one row. A trial's score is never `measured`."""

    row: Row
    metric: str
    cost: Cost
    published: float | None
    measured: float | None
    trial: float | None
    status: str

    @property
    def difference(self) -> float | None:
        if self.measured is None or self.published is None:
            return None
        return self.measured - self.published


def cache_cost(job: Job) -> None:
    """Measure the job's cost, unless this kind of machine has already done so."""
    request = job.request
    if _read_cost(request, job.row) is None:
        budget = request.memory_gb if request.table.has_largest_batch else None
        cost = measure_cost(job.cfg, quick=request.quick, memory_gb=budget)
        path = job.folder / "cost.json"
        write_json(path, _read(path) | {measurement_setup(request): asdict(cost)})


def measurement_setup(request: Request) -> str:
    budget = f", largest batch within {request.memory_gb:g} GB"
    machine = describe_machine(select_device())
    return f"{machine}, float32{budget * request.table.has_largest_batch}"


def read_results(request: Request) -> list[Result]:
    return [_result(request, row, metric) for row in request.table.rows for metric in row.metrics]


def _result(request: Request, row: Row, metric: Metric) -> Result:
    folder = request.folder_of(row)
    record, scores = read_record(folder), _read(scores_file(folder, metric))
    counted = Cost() if request.quick else Cost(row.parameters, row.gmacs)
    known = row, metric.name, _read_cost(request, row) or counted, row.published.get(metric.name)
    if record is None or metric.key not in scores:
        return Result(*known, None, None, "unfinished" if record and not scores else "not run")
    score = scores[metric.key] * metric.scale
    measured, trial = (None, score) if record.trial else (score, None)
    return Result(*known, measured, trial, _status(record))


def _status(record: Record) -> str:
    notes = record.trial + record.notes
    if record.is_given:
        notes = [*notes, "scored only, its training is not checked"]
    if record.sync_batch and record.sync_batch < _PAPERS_SYNC_BATCH:
        notes = [*notes, f"SyncBN saw {record.sync_batch} images, not {_PAPERS_SYNC_BATCH}"]
    kind = "trial" if record.trial else "checkpoint" if record.is_given else "reproduction"
    return f"{kind}: {'; '.join(notes)}" if notes else kind


def _read_cost(request: Request, row: Row) -> Cost | None:
    found = _read(request.folder_of(row) / "cost.json").get(measurement_setup(request))
    return Cost(**found) if found else None


def _read(path: Path) -> dict:
    return json.loads(path.read_bytes()) if path.is_file() else {}
