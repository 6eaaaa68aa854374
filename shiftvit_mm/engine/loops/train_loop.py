"""The training loop. `runner.iter` counts optimizer steps.

A step's numbers are read once the next step is queued, so the device always has work. Only a step
that is saved, validated or the last is waited for.
"""

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from mmengine.dist import all_gather_object, get_world_size, is_main_process
from mmengine.hooks import Hook
from mmengine.runner import BaseLoop, Runner

from ...data.text import printable
from ...errors import UserError, listed
from ...evaluation.main_metrics import format_scores, main_scores
from ...utils.console import progress_bar, say
from ...utils.files import write_json
from ..resolve.plan import Plan
from ..work_dir.train_state import TrainState
from .graph_safety import is_graph_safe
from .graphs import recorder_for
from .hooks import UnsavedStateHook, refuse_idle_hooks
from .loader import TrainLoader
from .step import Outcome, QueuedOutcome, Requests
from .stop_signals import StopRequest

_NON_FINITE_PATIENCE = 10
_NAMED_FILES = 4
# Recording and checking a CUDA graph costs about ten micro-batches.
_FEWEST_REPLAYS = 200
# A process passes over this many unreadable images, or this share of them all if that is more.
_MOST_UNREADABLE = 5
_MOST_UNREADABLE_SHARE = 0.005


class _QueuedStep(NamedTuple):
    number: int
    outcome: QueuedOutcome
    indices: list[int]
    lr: float
    times: dict[str, float]


class TrainLoop(BaseLoop):
    """Trains to `plan.steps`, saving and validating on the way. `run` returns the last scores."""

    def __init__(self, runner: Runner, dataloader: TrainLoader, plan: Plan) -> None:
        super().__init__(runner, dataloader)
        self.plan = plan
        self.iter = 0
        self.max_iters = plan.steps
        self.epoch = 0  # Of the recipe, so that its hooks follow a stretched schedule.
        self.max_epochs = plan.schedule_epochs or math.ceil(plan.steps / plan.steps_per_epoch)
        self.stop_training = False  # mmengine's EarlyStoppingHook sets this too.
        self._stop = StopRequest()
        self._is_alone = get_world_size() == 1
        self._queued: _QueuedStep | None = None
        self._skipped_in_a_row = 0
        self._first_bad_batch = ""
        self._unreadable: set[str] = set()
        self._last_data: Any = None
        self._lacks_images = False
        refuse_idle_hooks(runner)
        runner.register_hook(UnsavedStateHook())

    def run(self, state: TrainState) -> dict[str, float]:
        self._state = state
        self._scores: dict[str, float] = {}
        self.epoch = self.plan.schedule_epoch(self.iter)
        self.runner.call_hook("before_train")
        self._offer_graph()
        try:
            with self._stop.listening():
                self._train()
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"Stopped. {state.how_to_resume()}") from None
        self.runner.call_hook("after_train")
        return self._scores

    def _offer_graph(self) -> None:
        """This follows from the config and the plan alone, so all processes choose alike."""
        runner, passes = self.runner, (self.max_iters - self.iter) * self.plan.accumulation
        if type(is_wanted := runner.cfg.get("cuda_graphs", True)) is not bool:
            raise UserError(f"cuda_graphs is {is_wanted!r}. Set it to True or False.")
        recorder = recorder_for(runner.device) if is_wanted and passes >= _FEWEST_REPLAYS else None
        if recorder and is_graph_safe(runner.model, runner.hooks):
            self._state.train_step.use_graph(recorder)

    def _train(self) -> None:
        self._state.refresh_best()
        if self.plan.validates_at(self.iter):
            self._validate()  # Checkpoints are saved before their validation.
        else:
            self.runner.val_loop.sanity_check()
        with progress_bar(
            total=self.max_iters, initial=self.iter, desc="train", unit="step"
        ) as bar:
            if self._goes_on:
                self.runner.call_hook("before_train_epoch")
                while self._goes_on:
                    with self._logging_on_failure(bar):
                        self._run_stream(bar)
                self._review(bar)  # A hook may have ended the run.
                self.runner.call_hook("after_train_epoch")

    @contextmanager
    def _logging_on_failure(self, bar: Any) -> Iterator[None]:
        """Keep the last whole step's numbers. Other processes would not join in a review."""
        try:
            yield
        except Exception:
            if self._is_alone:
                with suppress(Exception):  # The device may be what has failed.
                    self._review(bar)
            raise

    @property
    def _goes_on(self) -> bool:
        return self.iter < self.max_iters and not self.stop_training

    def _run_stream(self, bar: Any) -> None:
        """Train until the end, or until a hook may have changed the dataset under the workers."""
        epoch_hooks = any(_acts_per_epoch(hook) for hook in self.runner.hooks)
        self.runner.model.train()
        with closing(self.dataloader.stream(self.iter)) as batches:
            while self._goes_on:
                self._run_step(batches, bar)
                if self._begin_epochs() and epoch_hooks and not self.dataloader.keeps_workers:
                    break

    def _begin_epochs(self) -> bool:
        """Tell the hooks of each epoch that has begun: a short run passes several in a step."""
        begun = range(self.epoch, self.plan.schedule_epoch(self.iter)) if self._goes_on else ()
        for _ in begun:
            self.runner.call_hook("after_train_epoch")
            self.epoch += 1
            self.runner.call_hook("before_train_epoch")
        return bool(begun)

    def _run_step(self, batches: Iterator[Any], bar: Any) -> None:
        runner, state = self.runner, self._state
        runner.message_hub.update_info_dict(
            dict(iter=self.iter, epoch=self.epoch, max_iters=self.max_iters)
        )
        runner.call_hook("before_train_iter", batch_idx=self.iter, data_batch=None)
        started, lr = time.perf_counter(), state.learning_rate()
        gradient = state.train_step.accumulate(self._take_step(batches))
        own = Requests(self._lacks_images, state.timer_is_due(), self._stop.made)
        outcome = state.train_step.update(gradient, own)

        number, plan = self.iter + 1, self.plan
        validates = plan.validates_at(number)
        is_due = validates or number % plan.save_interval == 0
        reviewed = self._review(bar)
        # Among several processes a request counts only once all of them have read it.
        is_asked = any(reviewed[0].requests if reviewed else ()) or (any(own) and self._is_alone)
        if settles := is_due or is_asked or number == self.max_iters:
            outcome.wait()
        times = {"time": time.perf_counter() - started, "data_time": self._waited}
        self._queued = _QueuedStep(number, outcome, gradient.indices, lr, times)
        if settles:
            reviewed += self._review(bar)
        runner.call_hook(
            "after_train_iter", batch_idx=self.iter, data_batch=None, outputs=gradient.terms
        )
        self.iter += 1
        bar.update()
        if not settles:
            return

        stop = any(each.requests.stop for each in reviewed)
        is_due = is_due or stop or any(each.requests.save for each in reviewed)
        # Weights that have just given a non-finite loss must not push out a good checkpoint.
        trusted = math.isfinite(reviewed[-1].loss) or self.iter == self.max_iters
        if is_due and trusted:
            state.save(self.iter)
        if stop:
            raise KeyboardInterrupt
        if validates and trusted:
            self._validate()
            runner.model.train()

    def _review(self, bar: Any) -> list[Outcome]:
        """Wait for the step not yet read, if there is one, then log it or report its fault."""
        step, self._queued = self._queued, None
        if step is None:
            return []
        outcome, history = step.outcome.wait(), self._state.history
        if outcome.requests.discard:
            self._stop_for_unreadable()
        if outcome.updated:
            self._skipped_in_a_row = 0
            history.note({**outcome.terms, "loss": outcome.loss, "grad_norm": outcome.norm})
        else:
            self._count_skip(step, outcome)
        history.note(step.times)
        if step.number % self.plan.log_interval == 0 or step.number == self.max_iters:
            self._log(step, bar)
        return [outcome]

    def _take_step(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Yield one step's micro-batches, timing the wait and naming unreadable images."""
        self._waited = 0.0
        limit = max(_MOST_UNREADABLE, _MOST_UNREADABLE_SHARE * len(self.dataloader.dataset))
        asked = time.perf_counter()
        for micro_batch, data in islice(batches, self.plan.accumulation):
            self._waited += time.perf_counter() - asked
            for message in sorted(set(micro_batch.unreadable) - self._unreadable):
                say(f"{printable(message)} Another image takes its place.", from_any_process=True)
                self._unreadable.add(message)
            self._lacks_images |= data is None or len(self._unreadable) > limit
            # The step will be discarded, but the other processes wait for its gradient.
            self._last_data = data or self._last_data
            if self._last_data is None:
                raise UserError("No training image can be read. Check the disk that they are on.")
            yield micro_batch, self._last_data
            asked = time.perf_counter()

    def _stop_for_unreadable(self) -> NoReturn:
        self._state.save(self.iter)
        count = len(set().union(*all_gather_object(self._unreadable)))
        raise UserError(
            f"{count} training images cannot be read, as named above. Restore or remove them. "
            + self._state.how_to_resume()
        )

    def _log(self, step: _QueuedStep, bar: Any) -> None:
        row = self._state.history.close_interval(step.number, step.lr)
        values = {name: value for name, value in row.items() if name != "step"}
        self.runner.log_training(step.number, values)
        speed = self.plan.batch_size / row["time"]
        bar.set_postfix_str(f"loss {row.get('loss', math.nan):.3f}, {speed:.3g} img/s", False)

    def _count_skip(self, step: _QueuedStep, outcome: Outcome) -> None:
        loss_is_finite = math.isfinite(outcome.loss)
        # Every process is here. Those whose own loss is to blame name their files.
        suspects = (
            step.indices if loss_is_finite or not math.isfinite(outcome.terms["loss"]) else []
        )
        indices = [index for part in all_gather_object(suspects) for index in part]
        samples = self.dataloader.dataset
        files = [str(samples.get_data_info(index).get("img_path")) for index in indices]
        batch = f"step {step.number} ({listed(files, _NAMED_FILES)})"
        self._skipped_in_a_row += 1
        if self._skipped_in_a_row == 1:
            self._first_bad_batch = batch
        # With float16 an overflowing gradient is routine: the loss scale adapts.
        report = self.runner.logger.info if loss_is_finite else say
        report(f"Skipped {batch}: its loss or gradient is not finite.")
        ends_unwell = step.number == self.max_iters and not loss_is_finite
        patience = min(2, self.max_iters) if ends_unwell else _NON_FINITE_PATIENCE
        if self._skipped_in_a_row >= patience:
            raise UserError(
                f"The loss or its gradient has not been finite since {self._first_bad_batch}. "
                "Check those files' labels, lower the learning rate, or pass --no-amp. "
                + self._state.how_to_resume()
            )

    def _validate(self) -> None:
        with self._stop.immediate():
            self._scores = self.runner.val_loop.run()
        say(f"step {self.iter}: {format_scores(main_scores(self._scores, self._state.metrics))}")
        self.runner.log_validation(self._scores)
        self._state.record_validation(self.iter, self._scores)
        patience = self.runner.cfg.get("patience")
        if (
            patience
            and self.iter < self.max_iters
            and self._state.validations_since_best >= patience
        ):
            say(f"Stopping early: {patience} validation(s) in a row have brought no gain.")
            self.stop_training = True
        if is_main_process() and (self.iter == self.max_iters or self.stop_training):
            write_json(Path(self.runner.work_dir, "metrics.json"), self._scores)


def _acts_per_epoch(hook: Hook) -> bool:
    is_scheduler = type(hook).__name__ == "ParamSchedulerHook"
    stages = {"before_train_epoch", "after_train_epoch"}
    return not is_scheduler and bool(stages.intersection(hook.get_triggered_stages()))
