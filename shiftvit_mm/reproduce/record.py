"""How a row was run. The report judges by this file, whatever the flags of a later command."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ..checkpoint.download import fetch
from ..engine.resolve.plan import make_plan
from ..errors import UserError
from ..utils.config import entries_in, type_of
from ..utils.files import write_json
from .jobs import Job

_FILE = "run.json"


@dataclass(frozen=True)
class Record:
    """`settings` must stay the same for a run to resume. Any of `trial` makes it no reproduction.

    `sync_batch` is the fewest images that SyncBN saw at a time.
    """

    settings: dict[str, Any]
    trial: list[str]
    notes: list[str]
    is_given: bool
    sync_batch: int | None = None

    def write(self, folder: Path) -> None:
        write_json(folder / _FILE, asdict(self))


def read_record(folder: Path) -> Record | None:
    path = folder / _FILE
    return Record(**json.loads(path.read_bytes())) if path.is_file() else None


def make_record(job: Job, data: Mapping[str, Any], before: Record | None) -> Record:
    """The record of `job`, given its data check and its prerequisite's record."""
    request, row = job.request, job.row
    steps = request.steps if job.trains else None
    is_given_start = bool(job.ready_pretrained) and row.starts_from in request.checkpoints
    reasons = {
        "small model": request.quick,
        f"not the whole of {row.dataset.title}": not row.dataset.is_complete(data),
        f"{steps} steps": steps,
        "starts from a trial": before and before.trial,
    }
    contents = json.dumps([data["classes"], data["images"], data.get("counts")]).encode()
    settings = {
        "number of steps": steps,
        "dataset": hashlib.sha256(contents).hexdigest(),
        "checkpoint": _fingerprint(job.checkpoint, is_public=row.name not in request.checkpoints),
        "pretraining": _fingerprint(job.ready_pretrained, is_public=not is_given_start),
    }
    return Record(
        settings,
        trial=[reason for reason, holds in reasons.items() if holds],
        notes=["starts from a given checkpoint"] * is_given_start,
        is_given=bool(job.checkpoint) or (not job.trains and is_given_start),
        sync_batch=_sync_batch(job, data["images"]["train"]) if job.trains else None,
    )


def resume_record(job: Job, new: Record, *, will_train: bool) -> Record:
    """The record to resume the job's folder with. A folder that holds another run is refused."""
    old = read_record(job.folder)
    if old is None or not _has_results(job.folder):
        return new
    require_same(job, old, new.settings)
    if will_train and old.sync_batch and new.sync_batch:
        return replace(old, sync_batch=min(old.sync_batch, new.sync_batch))
    return old


def require_same(job: Job, old: Record, settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if old.settings[name] != value:
            raise UserError(
                f"{job.folder} holds a run with another {name}. Repeat that run's flags, pass "
                "another --work-dir, or delete that folder."
            )


def _has_results(folder: Path) -> bool:
    return any(folder.glob("train/**/*.pth")) or any(folder.glob("*/metrics.json"))


def _fingerprint(source: str | None, *, is_public: bool) -> str | None:
    if source is None or is_public:
        return source
    with fetch(source).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync_batch(job: Job, images: int) -> int | None:
    plan = make_plan(job.cfg, images, job.request.processes, iters=job.request.steps)
    has_sync = any(type_of(part) == "SyncBN" for part in entries_in(job.cfg.model))
    return plan.micro_batch * plan.processes if has_sync else None
