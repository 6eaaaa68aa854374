"""All that a run must remember, and its way into and out of checkpoints."""

import math
import time
from pathlib import Path
from typing import Any

from mmengine.dist import barrier, is_main_process
from mmengine.runner import Runner

from ...checkpoint.format import Checkpoint, DamagedCheckpointError, read_checkpoint
from ...checkpoint.loading import load_weights
from ...checkpoint.writing import write_checkpoint
from ...evaluation.main_metrics import main_scores
from ...models.build import unwrap
from ...utils.console import say
from ..loops.step import TrainStep
from ..resolve.run import Run
from .changes import recipe_changes, require_same_stream
from .history import History
from .optimizer_state import optimizer_state, restore_optimizer

_SHOWN_CHANGES = 12


class TrainState:
    """The weights, optimizer, history and best score of `run`."""

    def __init__(self, run: Run, runner: Runner, train_step: TrainStep) -> None:
        self.metrics = run.spec.metrics
        self.train_step = train_step
        self.history = History()
        self._runner = runner
        self._model = unwrap(runner.model)
        self._store = run.checkpoints
        self._meta = run.meta
        self._best_score = -math.inf
        self._saved_step: int | None = None
        self._saved_at = time.monotonic()
        self._seconds_between_saves = 60 * runner.cfg.get("save_every_minutes", 15)
        self._recall_best()

    def learning_rate(self) -> float:
        # The wrapper's last group follows the base rate, without any multiplier.
        return self.train_step.optimizer.param_groups[-1]["lr"]

    def timer_is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._seconds_between_saves

    def how_to_resume(self) -> str:
        if self._saved_step is None:
            return "No checkpoint had been saved yet."
        return (
            f"Step {self._saved_step} is saved in {self._store.last.parent}: "
            "run the same command with --resume to go on."
        )

    def save(self, step: int) -> None:
        if is_main_process():
            training = {
                "optimizer": optimizer_state(
                    self._model, self.train_step.optimizer, self._runner.param_schedulers
                ),
                "scaler": self.train_step.scaler.state_dict(),
                "history": self.history.state_dict(),
            }
            self._store.save(self._content(step) | {"training": training})
        barrier()
        self._saved_step, self._saved_at = step, time.monotonic()

    def record_validation(self, step: int, metrics: dict[str, float]) -> None:
        self.history.validation.append({"step": step, **metrics})
        if not is_main_process():
            return
        self.history.write(Path(self._runner.work_dir), self.metrics)
        counts = self._runner.message_hub.get_info("counts_for_best", True)
        if counts and self._score(metrics) >= self._best_score:
            self._best_score = self._score(metrics)
            write_checkpoint(self._store.best, self._content(step, metrics=metrics))

    def restore(self, checkpoint: Checkpoint) -> int:
        """Continue from `checkpoint`, and return its step."""
        step, training = checkpoint.meta["step"], checkpoint.extras["training"]
        require_same_stream(checkpoint.meta, self._meta)
        changes = recipe_changes(checkpoint.meta["config"], self._meta["config"])
        if changes:
            shown = changes[:_SHOWN_CHANGES] + ["..."] * (len(changes) > _SHOWN_CHANGES)
            say(
                "\n  ".join(
                    ["The recipe has changed, and the run goes on with the new one:", *shown]
                )
            )
        content = {"state_dict": checkpoint.tensors, "meta": checkpoint.meta, **checkpoint.extras}
        self._runner.call_hook("after_load_checkpoint", checkpoint=content)
        load_weights(self._model, Checkpoint(content["state_dict"], checkpoint.meta))
        restore_optimizer(
            self._model,
            self.train_step.optimizer,
            self._runner.param_schedulers,
            training["optimizer"],
            step=step,
            changes=changes,
        )
        if training["scaler"]:
            self.train_step.scaler.load_state_dict(training["scaler"])
        self.history = History(**training["history"])
        self._saved_step = step
        return step

    def _recall_best(self) -> None:
        # best.pth may be newer than the checkpoint resumed, so the file itself is the record.
        if is_main_process() and self._store.best.exists():
            try:
                self._best_score = self._score(read_checkpoint(self._store.best).meta["metrics"])
            except DamagedCheckpointError:
                say(f"{self._store.best} is damaged: the next validation replaces it.")

    def _content(self, step: int, **meta: Any) -> dict[str, Any]:
        content = {
            "meta": {**self._meta, "step": step, **meta},
            "state_dict": dict(self._model.state_dict()),
        }
        self._runner.call_hook("before_save_checkpoint", checkpoint=content)
        return content

    def _score(self, scores: dict[str, float]) -> float:
        return next(iter(main_scores(scores, self.metrics).values()), -math.inf)
