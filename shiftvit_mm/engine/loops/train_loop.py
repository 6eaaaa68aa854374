"""The training loop. `runner.iter` counts optimizer steps."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from mmengine.dist import all_gather_object, is_main_process
from mmengine.hooks import Hook
from mmengine.runner import BaseLoop, Runner

from ...data.text import printable
from ...errors import UserError, listed
from ...evaluation.main_metrics import format_scores, main_scores
from ...utils.console import progress_bar, say
from ...utils.files import write_json
from ..resolve.plan import Plan
from ..work_dir.train_state import TrainState
from .hooks import UnsavedStateHook, refuse_idle_hooks
from .loader import TrainLoader
from .step import Gradient, mean_over_processes
from .stop_signals import StopRequest

_NON_FINITE_PATIENCE = 10
_NAMED_FILES = 4
# A process passes over this many unreadable images, or this share of them all if that is more.
_MOST_UNREADABLE = 5
_MOST_UNREADABLE_SHARE = 0.005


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
        try:
            with self._stop.listening():
                self._train()
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"Stopped. {state.how_to_resume()}") from None
        self.runner.call_hook("after_train")
        return self._scores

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
                    self._run_stream(bar)
                self.runner.call_hook("after_train_epoch")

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
        loss, norm, stop, timer, lacks_images = mean_over_processes(
            runner.device,
            gradient.loss,
            gradient.norm,
            self._stop.made,
            state.timer_is_due(),
            self._lacks_images,
        )
        if lacks_images:
            self._stop_for_unreadable()
        if math.isfinite(loss + norm):
            state.train_step.update()
            self._skipped_in_a_row = 0
            state.history.note({**gradient.terms, "loss": loss, "grad_norm": norm})
        else:
            state.train_step.discard()
            self._count_skip(gradient, math.isfinite(loss))
        state.history.note({"time": time.perf_counter() - started, "data_time": self._waited})
        runner.call_hook(
            "after_train_iter", batch_idx=self.iter, data_batch=None, outputs=gradient.terms
        )
        self.iter += 1
        bar.update()
        if self.iter % self.plan.log_interval == 0 or self.iter == self.max_iters:
            self._log(lr, bar)

        validates = self.plan.validates_at(self.iter)
        is_due = validates or stop or timer or self.iter % self.plan.save_interval == 0
        # Weights that have just given a non-finite loss must not push out a good checkpoint.
        trusted = math.isfinite(loss) or self.iter == self.max_iters
        if is_due and trusted:
            state.save(self.iter)
        if stop:
            raise KeyboardInterrupt
        if validates and trusted:
            self._validate()
            runner.model.train()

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
        self._state.train_step.discard()
        self._state.save(self.iter)
        count = len(set().union(*all_gather_object(self._unreadable)))
        raise UserError(
            f"{count} training images cannot be read, as named above. Restore or remove them. "
            + self._state.how_to_resume()
        )

    def _log(self, lr: float, bar: Any) -> None:
        row = self._state.history.close_interval(self.iter, lr)
        values = {name: value for name, value in row.items() if name != "step"}
        self.runner.log_training(values)
        speed = self.plan.batch_size / row["time"]
        bar.set_postfix_str(f"loss {row.get('loss', math.nan):.3f}, {speed:.3g} img/s", False)

    def _count_skip(self, gradient: Gradient, loss_is_finite: bool) -> None:
        # Every process is here. Those whose own loss is to blame name their files.
        suspects = gradient.indices if loss_is_finite or not gradient.loss.isfinite() else []
        indices = [index for part in all_gather_object(suspects) for index in part]
        samples = self.dataloader.dataset
        files = [str(samples.get_data_info(index).get("img_path")) for index in indices]
        batch = f"step {self.iter + 1} ({listed(files, _NAMED_FILES)})"
        self._skipped_in_a_row += 1
        if self._skipped_in_a_row == 1:
            self._first_bad_batch = batch
        # With float16 an overflowing gradient is routine: the loss scale adapts.
        report = self.runner.logger.info if loss_is_finite else say
        report(f"Skipped {batch}: its loss or gradient is not finite.")
        ends_unwell = self.iter + 1 == self.max_iters and not loss_is_finite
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
