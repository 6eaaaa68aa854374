"""The steps of each row, and which of them are still to do."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine import Config

from ..evaluation.main_metrics import Metric
from ..utils.config_files import load_config
from .request import Request
from .small import small_config
from .zoo import Row


@dataclass(frozen=True)
class Step:
    """A call of the `train` or `test` command, which has finished once `outputs` exist."""

    command: str
    arguments: dict[str, Any]
    outputs: tuple[Path, ...]

    @property
    def is_finished(self) -> bool:
        return all(path.is_file() for path in self.outputs)


def scores_file(folder: Path, metric: Metric) -> Path:
    return folder / ("test_multi_scale" if metric.multi_scale else "test") / "metrics.json"


@dataclass(frozen=True)
class Job:
    """One row under one request."""

    row: Row
    request: Request

    @property
    def folder(self) -> Path:
        return self.request.folder_of(self.row)

    @property
    def config(self) -> Path:
        return self.folder / "small.py" if self.request.quick else self.row.config

    @cached_property
    def cfg(self) -> Config:
        cfg = load_config(self.row.config)
        if self.request.quick and self.request.steps:
            cfg = small_config(cfg, self.request.steps)
        return load_config(cfg, self.request.cfg_options)

    @property
    def checkpoint(self) -> str | None:
        """Weights from elsewhere that are scored as they are."""
        if self.row.trains:
            return self.request.checkpoints.get(self.row.name)
        return self.request.weights_of(self.row)

    @property
    def trains(self) -> bool:
        # Nobody has published a small model, so a quick run trains what others would download.
        return not self.checkpoint and (self.row.trains or not self.row.starts_from)

    @property
    def ready_pretrained(self) -> str | None:
        """The weights that it starts from, if no job has to train them."""
        row = self.row.pretraining
        return self.request.weights_of(row) if row and not self.checkpoint else None

    @property
    def prerequisite(self) -> "Job | None":
        row = self.row.pretraining
        has_weights = self.checkpoint or self.ready_pretrained
        return Job(row, self.request) if row and not has_weights else None

    @property
    def pretrained(self) -> str | None:
        return self.prerequisite.weights if self.prerequisite else self.ready_pretrained

    @property
    def weights(self) -> str | None:
        """What is scored: never best.pth, which the validation split itself has chosen."""
        if not self.trains:
            return self.checkpoint or self.pretrained
        name = "slim.pth" if self.cfg.model.backbone.get("diluted_attention") else "last.pth"
        return str(self.folder / "train" / name)

    def pending_steps(self, *, needs_weights: bool) -> list[Step]:
        """A row with all its scores is finished, even if its checkpoints were deleted since."""
        steps = [step for step in self._tests() if not step.is_finished]
        if self.trains and (steps or needs_weights) and not self._training().is_finished:
            steps.insert(0, self._training())
        return steps

    def _training(self) -> Step:
        folder = self.folder / "train"
        outputs = (folder / "metrics.json", Path(str(self.weights)))
        own: dict[str, Any] = dict(
            pretrained=self.pretrained, iters=self.request.steps, resume=True
        )
        # A row keeps its recipe and its start, whatever the data.
        own |= dict(cfg_options={**self.request.cfg_options, "fit_to_data": False})
        return Step("train", self._arguments(folder) | own, outputs)

    def _tests(self) -> list[Step]:
        scales = {scores_file(self.folder, m): m.multi_scale for m in self.row.metrics}
        settings = dict(checkpoint=self.weights, amp=False)  # The published scores are float32.
        return [
            Step("test", self._arguments(out.parent) | settings | dict(tta=tta), (out,))
            for out, tta in scales.items()
        ]

    def _arguments(self, work_dir: Path) -> dict[str, Any]:
        return dict(
            config=self.config,
            data=self.request.data_of(self.row.dataset),
            work_dir=work_dir,
            cfg_options=self.request.cfg_options,
        )


@dataclass(frozen=True)
class PlannedJob:
    """A job's unfinished steps, which cannot start before the row `depends_on` has finished."""

    job: Job
    steps: list[Step]
    depends_on: str | None


def plan_jobs(request: Request) -> list[PlannedJob]:
    """The chosen rows and the pretraining that they still need, each after what it needs."""
    planned: dict[str, PlannedJob] = {}

    def add(job: Job, *, needs_weights: bool) -> None:
        if job.row.name in planned and not needs_weights:
            return
        steps, before = job.pending_steps(needs_weights=needs_weights), job.prerequisite
        if not steps or (job.trains and steps[0].command != "train"):
            before = None
        if before:
            add(before, needs_weights=True)
        planned[job.row.name] = PlannedJob(job, steps, before.row.name if before else None)

    for row in request.rows:
        add(Job(row, request), needs_weights=False)
    return list(planned.values())
