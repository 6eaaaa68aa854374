"""Fit a recipe to the data, the processes and the user's flags, counting in optimizer steps."""

import math
from dataclasses import dataclass, field
from typing import Any

from mmengine import Config

from ...errors import UserError
from ...utils.config import as_list
from ...utils.user_settings import UserSettings
from .hooks import hooks_in_steps
from .schedule import schedulers_in_steps

_LOOP_KEYS = {
    *("type", "_scope_", "by_epoch", "max_epochs", "max_iters"),
    *("val_interval", "val_begin", "dynamic_intervals"),
}
_STOCK_LOOPS = {None, "EpochBasedTrainLoop", "IterBasedTrainLoop"}
_SHORTEST_SCALED_INTERVAL = 100
_LONGEST_LOG_INTERVAL = 50
_FEWEST_LOG_LINES = 50
STOCK_TRAINING = "Train this config with its library's own script, through `shiftvit-mm run`."


@dataclass(frozen=True)
class Plan:
    """`batch_size` images make one optimizer step; a process holds `micro_batch` at a time.

    `later_val_intervals` replace `val_interval`, each from its step on. `schedule_epochs` is the
    length of a recipe that counts in epochs: those are what its hooks go by, however long the run.
    """

    batch_size: int
    micro_batch: int
    processes: int
    steps: int
    steps_per_epoch: int
    val_interval: int
    val_begin: int
    save_interval: int
    log_interval: int
    lr: float
    schedulers: list[dict[str, Any]]
    later_val_intervals: tuple[tuple[int, int], ...] = ()
    schedule_epochs: int | None = None
    hooks: list[Any] = field(default_factory=list)

    @property
    def accumulation(self) -> int:
        return self.batch_size // (self.micro_batch * self.processes)

    @property
    def micro_batch_choices(self) -> list[int]:
        """The numbers of images that a process could hold at once, from the largest."""
        share = self.batch_size // self.processes
        return [size for size in range(share, 0, -1) if share % size == 0]

    def validates_at(self, step: int) -> bool:
        begun = [interval for first, interval in self.later_val_intervals if step >= first]
        due = step >= max(self.val_begin, 1) and step % [self.val_interval, *begun][-1] == 0
        return due or step == self.steps

    def schedule_epoch(self, step: int) -> int:
        """The epoch of the recipe that `step` stands for, from 0."""
        if self.schedule_epochs is None:
            return step // self.steps_per_epoch
        return step * self.schedule_epochs // self.steps

    def describe(self) -> str:
        return (
            f"{self.steps} steps ({self.steps / self.steps_per_epoch:.3g} epochs) of "
            f"{self.batch_size} images ({self.processes} process(es) x {self.micro_batch} x "
            f"{self.accumulation} accumulated), learning rate {self.lr:.3g}"
        )

    def write_into(self, cfg: Config) -> None:
        """Make `cfg` state this plan, so that the saved config repeats the run."""
        cfg.train_dataloader.batch_size = self.micro_batch
        cfg.auto_scale_lr = dict(enable=False, base_batch_size=self.batch_size)
        cfg.optim_wrapper.optimizer.lr = self.lr
        cfg.optim_wrapper.pop("accumulative_counts", None)
        cfg.param_scheduler = self.schedulers
        cfg.train_cfg = dict(
            by_epoch=False,
            max_iters=self.steps,
            val_interval=self.val_interval,
            val_begin=self.val_begin,
        )
        if self.later_val_intervals:  # mmengine begins each one step before its milestone.
            cfg.train_cfg.dynamic_intervals = [(s + 1, n) for s, n in self.later_val_intervals]
        if self.schedule_epochs:
            cfg.schedule_epochs = self.schedule_epochs
        if self.hooks:
            cfg.custom_hooks = self.hooks
        saving = checkpoint_hook(cfg) | dict(by_epoch=False, interval=self.save_interval)
        logging = dict(type="LoggerHook", interval=self.log_interval, log_metric_by_epoch=False)
        cfg.default_hooks = {
            **cfg.get("default_hooks", {}),
            "checkpoint": saving,
            "logger": logging,
        }
        cfg.log_processor = dict(by_epoch=False)


def make_plan(
    cfg: Config,
    images: int,
    processes: int,
    *,
    epochs: int | None = None,
    iters: int | None = None,
    batch_size: int | None = None,
    auto_scale_lr: bool = False,
    settings: UserSettings | None = None,
) -> Plan:
    """Return the plan for `images` training images. The keywords are `shiftvit_mm.train`'s."""
    settings = settings or UserSettings()
    if auto_scale_lr and batch_size is not None:
        raise UserError("Give either --batch-size or --auto-scale-lr: each sets the batch.")
    _check_request(cfg, epochs=epochs, iters=iters, batch_size=batch_size)
    loop, per_process = cfg.train_cfg, cfg.train_dataloader.batch_size
    at_hand = per_process * processes * cfg.optim_wrapper.get("accumulative_counts", 1)
    scaling = cfg.get("auto_scale_lr") or {}
    recipe_batch = scaling.get("base_batch_size", at_hand)
    if batch_size is None:
        batch_size = at_hand if auto_scale_lr or scaling.get("enable") else recipe_batch
    if "optim_wrapper.accumulative_counts" in settings.changed and batch_size != at_hand:
        raise UserError(
            f"optim_wrapper.accumulative_counts would have no effect: a step accumulates to "
            f"{batch_size} images. Pass --batch-size {at_hand} instead."
        )
    batch_size, micro_batch = _fit_batch(batch_size, per_process, processes, images)
    check_batch_statistics(cfg, micro_batch, processes)

    steps_per_epoch = math.ceil(images / batch_size)
    # A step of the recipe stands for its batch of images, however we group them.
    steps_per_iter = recipe_batch / batch_size
    by_epoch = "max_epochs" in loop
    length = loop.max_epochs if by_epoch else loop.max_iters
    steps_per_unit = steps_per_epoch if by_epoch else steps_per_iter
    steps = iters or (epochs or 0) * steps_per_epoch or math.ceil(length * steps_per_unit)
    stretch = steps / (length * steps_per_unit)

    def interval(count: int, in_epochs: bool) -> int:
        if in_epochs:  # A long run on a tiny dataset must not stop after every step.
            return math.ceil(count * steps_per_epoch * max(stretch, 1))
        return min(count, max(math.ceil(count * stretch), _SHORTEST_SCALED_INTERVAL))

    def to_step(point: int) -> int:
        return round(point * steps_per_unit * stretch)

    stretched_iter = steps_per_iter * (1 if by_epoch else stretch)
    val_begin = loop.get("val_begin", 1)
    val_interval = interval(loop.get("val_interval", 1 if by_epoch else 1000), by_epoch)
    saving = checkpoint_hook(cfg)
    logging = settings.sets("default_hooks.logger.interval") and cfg.default_hooks.logger
    log_interval = min(_LONGEST_LOG_INTERVAL, math.ceil(steps / _FEWEST_LOG_LINES))
    return Plan(
        batch_size=batch_size,
        micro_batch=micro_batch,
        processes=processes,
        steps=steps,
        steps_per_epoch=steps_per_epoch,
        val_interval=val_interval,
        val_begin=to_step(val_begin)
        if val_begin > 1
        else val_begin * (steps_per_epoch if by_epoch else 1),
        later_val_intervals=tuple(
            (to_step(milestone - 1), interval(count, by_epoch))
            for milestone, count in sorted(map(tuple, loop.get("dynamic_intervals") or ()))
        ),
        schedule_epochs=length if by_epoch else cfg.get("schedule_epochs"),
        hooks=hooks_in_steps(cfg.get("custom_hooks") or [], steps, stretched_iter, settings),
        save_interval=interval(saving["interval"], saving.get("by_epoch", True))
        if saving.get("interval", 0) > 0
        else val_interval,
        log_interval=max(1, (logging or {}).get("interval", log_interval)),
        lr=cfg.optim_wrapper.optimizer.lr * (batch_size / recipe_batch),
        schedulers=schedulers_in_steps(
            cfg.get("param_scheduler") or [],
            steps=steps,
            steps_per_epoch=steps_per_epoch * stretch,
            steps_per_iter=stretched_iter,
            lr_scale=batch_size / recipe_batch,
            cap_warmup=by_epoch,
        ),
    )


def checkpoint_hook(cfg: Config) -> dict[str, Any]:
    return {"type": "CheckpointHook", **(cfg.get("default_hooks", {}).get("checkpoint") or {})}


def _check_request(cfg: Config, **counts: int | None) -> None:
    loop = cfg.train_cfg
    if loop.get("type") not in _STOCK_LOOPS or "optimizer" not in cfg.optim_wrapper:
        raise UserError(f"The config has its own loop or several optimizers. {STOCK_TRAINING}")
    if unknown := set(loop) - _LOOP_KEYS:
        raise UserError(
            f"train_cfg has no setting {min(unknown)!r} here. It takes max_epochs or max_iters, "
            "val_interval, val_begin and dynamic_intervals."
        )
    if ("max_epochs" in loop) == ("max_iters" in loop):
        raise UserError("train_cfg needs one of max_epochs and max_iters. Use --epochs or --iters.")
    if counts["epochs"] is not None and counts["iters"] is not None:
        raise UserError("Give either --epochs or --iters, not both.")
    if not isinstance(lr := cfg.optim_wrapper.optimizer.get("lr"), int | float) or lr < 0:
        raise UserError(f"optim_wrapper.optimizer.lr must be a number from 0 up, not {lr!r}.")
    settings = {f"--{name.replace('_', '-')}": count for name, count in counts.items()}
    settings |= {f"train_cfg.{k}": loop.get(k) for k in ("max_epochs", "max_iters", "val_interval")}
    settings["train_dataloader.batch_size"] = cfg.train_dataloader.batch_size
    settings["schedule_epochs"] = cfg.get("schedule_epochs")
    for index, pair in enumerate(as_list(loop.get("dynamic_intervals"))):
        if len(as_list(pair)) != 2:
            raise UserError("train_cfg.dynamic_intervals must be pairs of milestone and interval.")
        settings[f"The interval of train_cfg.dynamic_intervals.{index}"] = pair[1]
    for name, count in settings.items():
        if count is not None and (not isinstance(count, int) or count < 1):
            raise UserError(f"{name} must be a whole number from 1 up, not {count!r}.")


def _fit_batch(batch_size: int, per_process: int, processes: int, images: int) -> tuple[int, int]:
    if batch_size % processes:
        raise UserError(
            f"A batch of {batch_size} images cannot be split evenly over {processes} processes. "
            f"Pass --batch-size with a multiple of {processes}, or --auto-scale-lr."
        )
    share = batch_size // processes
    if batch_size > images:
        # Two images at least, as batch norm needs, even if that repeats one.
        share = max(images // processes, min(2, share))
        if share > per_process:
            share -= share % per_process
    micro_batch = max(size for size in range(1, per_process + 1) if share % size == 0)
    return share * processes, micro_batch


def check_batch_statistics(cfg: Config, micro_batch: int, processes: int) -> None:
    head = cfg.model.get("decode_head")
    if not isinstance(head, dict) or 1 not in head.get("pool_scales", ()):
        return
    norm = (head.get("norm_cfg") or {}).get("type")
    if micro_batch == 1 and (norm == "BN" or (norm == "SyncBN" and processes == 1)):
        raise UserError(
            "This head pools each image to one pixel and then applies batch norm, which needs two "
            "images at a time, but each process would hold one. Use an even --batch-size and "
            "train_dataloader.batch_size of 2 or more, or several processes with SyncBN."
        )
