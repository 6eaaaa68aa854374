"""All that a run must remember, and its way into and out of checkpoints."""

import math
import time
from copy import deepcopy
from pathlib import Path
from typing import Any

from mmengine.dist import barrier, is_main_process
from mmengine.runner import Runner

from ...checkpoint.format import Checkpoint, DamagedCheckpointError, read_checkpoint
from ...checkpoint.loading import load_weights
from ...checkpoint.writing import write_checkpoint
from ...evaluation.main_metrics import format_scores, main_scores
from ...models.build import unwrap
from ...utils.console import say
from ..loops.step import TrainStep
from ..reporting import replacing_best
from ..resolve.run import Run
from .changes import recipe_changes, require_same_batch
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
        self._comparable_from = 0  # The step from which on validation has had the same images.
        self._saved_step: int | None = None
        self._saved_at = time.monotonic()
        self._seconds_between_saves = 60 * runner.cfg.get("save_every_minutes", 15)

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
                "comparable_from": self._comparable_from,
            }
            self._store.save(self._content(step) | {"training": training})
        barrier()
        self._saved_step, self._saved_at = step, time.monotonic()

    def record_validation(self, step: int, metrics: dict[str, float]) -> None:
        """Add the scores to the history, and write best.pth if they are the best so far."""
        self.history.validation.append({"step": step, **metrics})
        counts = self._runner.message_hub.get_info("counts_for_best", True)
        if not counts:
            self._comparable_from = step + 1
        if not is_main_process():
            return
        if len(self.history.validation) == 1 and metrics and self.metrics[0].key not in metrics:
            ranked = next(iter(main_scores(metrics, self.metrics)))
            say(f"There is no score {self.metrics[0].key}, so {ranked} chooses best.pth.")
        self.history.write(Path(self._runner.work_dir), self.metrics)
        if counts and self._score(metrics) >= self._best_score:
            self._best_score = self._score(metrics)
            self._write_best(self._content(step, metrics=metrics))

    def restore(self, checkpoint: Checkpoint) -> int:
        """Continue from `checkpoint`, and return its step."""
        step, training = checkpoint.meta["step"], checkpoint.extras["training"]
        require_same_batch(checkpoint.meta["config"], self._meta["config"])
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
        is_comparable = _validation_digest(checkpoint.meta) == _validation_digest(self._meta)
        self._comparable_from = training.get("comparable_from", 0) if is_comparable else step
        self._saved_step = step
        return step

    @property
    def validations_since_best(self) -> int:
        """Every process has the history, so all of them count alike. A tie is no gain."""
        scores = [self._score(row) for row in self.history.scores_since(self._comparable_from)]
        return len(scores) - 1 - scores.index(max(scores)) if scores else 0

    def refresh_best(self) -> None:
        """Take the best score from best.pth, which is scored again if the images have changed."""
        # best.pth may be newer than the checkpoint resumed, so the file itself is the record.
        try:
            best = read_checkpoint(self._store.best) if self._store.best.exists() else None
        except DamagedCheckpointError:
            say(f"{self._store.best} is damaged: the next validation replaces it.")
            return
        if best is None:
            return
        metrics = best.meta["metrics"]
        if _validation_digest(best.meta) != _validation_digest(self._meta):
            metrics = self._score_weights(best)
            scores = format_scores(main_scores(metrics, self.metrics))
            say(f"best.pth on the present validation images: {scores}")
            if is_main_process():
                meta = best.meta | {"metrics": metrics, "data": self._meta["data"]}
                self._write_best({**best.extras, "meta": meta, "state_dict": best.tensors})
        self._best_score = self._score(metrics)

    def _write_best(self, content: dict[str, Any]) -> None:
        """`content` has the weights that were validated last."""
        folder, analyzer = Path(self._runner.work_dir), self._runner.val_loop.analyzer
        with replacing_best(folder, analyzer, content["meta"]):
            write_checkpoint(self._store.best, content)

    def _score_weights(self, checkpoint: Checkpoint) -> dict[str, float]:
        current = deepcopy(self._model.state_dict())
        load_weights(self._model, checkpoint)
        try:
            return self._runner.val_loop.run_without_hooks()
        finally:
            self._model.load_state_dict(current)

    def _content(self, step: int, **meta: Any) -> dict[str, Any]:
        content = {
            "meta": {**self._meta, "step": step, **meta},
            "state_dict": dict(self._model.state_dict()),
        }
        self._runner.call_hook("before_save_checkpoint", checkpoint=content)
        return content

    def _score(self, scores: dict[str, float]) -> float:
        return next(iter(main_scores(scores, self.metrics).values()), -math.inf)


def _validation_digest(meta: dict[str, Any]) -> str | None:
    return (meta.get("data") or {}).get("val")
