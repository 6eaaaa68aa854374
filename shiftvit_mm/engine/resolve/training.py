"""Resolve a training run: the one place where its config is edited."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from mmengine import Config
from mmengine.dist import get_world_size
from mmengine.registry import DATASETS

from ...checkpoint.zoo import ZooModel
from ...data import prepare_data
from ...data.spec import DataSpec
from ...errors import UserError
from ...evaluation.main_metrics import Metric
from ...models.build import config_errors, library_scope
from ...ops.dispatch import inference_dtype, training_dtype
from ...utils.config import as_list, entries_in
from ...utils.config_files import config_name
from ...utils.console import say
from ...utils.outputs import is_run
from ...utils.user_settings import UserSettings
from ..distributed import main_process_first, process_group
from ..logs.choice import check_trackers
from ..spec import TrainingSpec
from ..work_dir.checkpoints import CheckpointStore
from ..work_dir.folders import lock_work_dir
from .backbone_swap import fit_to_our_backbone
from .data_paths import settle_data_paths
from .fine_tuning import fit_plan, fitted_image_size, plan_run, recipe_to_fit
from .memory import largest_micro_batch
from .plan import Plan, check_batch_statistics, checkpoint_hook
from .resuming import (
    check_resumed_classes,
    check_resumed_data,
    check_resumed_step,
    is_run_on,
    mention_seen_images,
    require_same_data,
)
from .run import Run
from .settings import check_overrides_hold, check_settings, drop_stock_slips
from .starting_point import (
    StartingPoint,
    choose_pretrained,
    find_initial_weights,
    find_resumed,
    prefer_whole_model,
)
from .workers import fit_workers


@dataclass(frozen=True, kw_only=True)
class TrainFlags:
    """The user's choices, which `shiftvit_mm.train` documents."""

    data: str | Path | None = None
    work_dir: str | Path | None = None
    pretrained: str | Path | None = None
    epochs: int | None = None
    iters: int | None = None
    batch_size: int | None = None
    resume: bool | str | Path = False
    bands: Sequence[int] | None = None
    flip: bool | None = None
    image_size: int | None = None
    tile: bool | None = None
    device: str | None = None
    amp: bool | None = None
    auto_scale_lr: bool = False
    launcher: str = "none"
    seed: int | None = None
    patience: int | None = None
    tracker: str | None = None
    settings: UserSettings = field(default_factory=UserSettings)


@contextmanager
def resolve_training(
    cfg: Config, flags: TrainFlags, data_spec: DataSpec, spec: TrainingSpec
) -> Iterator[Run]:
    """Yield the run, within its process group and library scope, and with its work dir locked.

    Args:
        cfg: A copy of the user's config, with `--cfg-options` merged. The run takes it over.
        flags: The user's other choices.
        data_spec: The task's part for the data.
        spec: The task's part for the engine.
    """
    check_settings(cfg, flags.settings)
    if not flags.data:
        settle_data_paths(cfg, flags.settings)
    drop_stock_slips(cfg, flags.settings)
    fit_to_our_backbone(cfg, flags.settings)
    _apply_flags(cfg, flags)
    _drop_other_runs_folders(cfg)
    check_trackers(cfg)
    resume = _resume_request(cfg, flags.resume)
    with process_group(cfg, flags.launcher, flags.device) as device, library_scope(cfg):
        unfitted = deepcopy(cfg)
        with main_process_first():  # It leaves its check of the files for the others.
            data = prepare_data(cfg, data_spec, flags.data, training=True)
        check_overrides_hold(cfg, flags.settings, has_data_flag=bool(flags.data))
        require_same_data(data)
        given = flags.work_dir or cfg.get("work_dir") or _folder_of_resumed(cfg, resume)
        is_same_run = partial(is_run_on, data=data) if resume is True else lambda _: False
        with lock_work_dir(given, config_name(cfg), bool(resume), is_same_run) as work_dir:
            checkpoints = CheckpointStore(work_dir, checkpoint_hook(cfg).get("max_keep_ckpts", 3))
            start = find_resumed(checkpoints, resume) if resume else None
            recipe = recipe_to_fit(cfg, flags, data)
            if resumed := start and start.checkpoint:
                check_resumed_classes(resumed, data)
                if not data.is_as_resumed(cfg, resumed):
                    cfg = unfitted
                    data = prepare_data(
                        cfg, data_spec, flags.data, training=True, checkpoint=resumed
                    )
            elif recipe and (size := fitted_image_size(cfg, flags.settings, data)):
                cfg = unfitted
                cfg.image_size = size
                data = prepare_data(cfg, data_spec, flags.data, training=True)
            say(data.summary)
            if resumed:
                check_resumed_data(resumed, data)
            cfg.pop("work_dir", None)  # The saved config can start other runs.
            dataset = _build_dataset(data.bind(cfg.train_dataloader.dataset))
            plan, start = _plan_and_start(cfg, flags, len(dataset), recipe, start, bool(resume))
            if resumed:
                check_resumed_step(resumed, plan.steps)
            elif start.checkpoint:
                mention_seen_images(start.checkpoint, data)
            dtype = training_dtype(device, mixed_precision(cfg), cfg.optim_wrapper.get("dtype"))
            plan = _fit_micro_batch(cfg, flags.settings, plan, start, dataset, device, dtype)
            plan.write_into(cfg)
            for loader in ("train_dataloader", "val_dataloader"):
                fit_workers(cfg, loader, device, flags.settings)
            yield Run(
                _cfg=cfg,
                data=data,
                work_dir=work_dir,
                device=device,
                val_dtype=inference_dtype(device, amp=None) if dtype else None,
                spec=_with_best_metric(cfg, spec),
                dataset=dataset,
                plan=plan,
                dtype=dtype,
                checkpoints=checkpoints,
                start=start,
            )


def _plan_and_start(
    cfg: Config,
    flags: TrainFlags,
    images: int,
    recipe: ZooModel | None,
    resumed: StartingPoint | None,
    was_resume_asked: bool,
) -> tuple[Plan, StartingPoint]:
    # A fitted plan depends on the start, but bad flags are refused before any download.
    plan = plan_run(cfg, flags, images, batch_size=2 * get_world_size() if recipe else None)
    if recipe and flags.pretrained is None:
        prefer_whole_model(cfg, recipe, flags.settings, resumed.checkpoint if resumed else None)
    start = resumed or find_initial_weights(cfg, was_resume_asked=was_resume_asked)
    return fit_plan(cfg, flags, images, start) if recipe else plan, start


def _fit_micro_batch(
    cfg: Config,
    settings: UserSettings,
    plan: Plan,
    start: StartingPoint,
    dataset: Any,
    device: torch.device,
    dtype: torch.dtype | None,
) -> Plan:
    """Hold as many images as fit, and accumulate the rest. A resumed run batches as it did."""
    earlier = start.checkpoint.meta["config"] if start.resumes and start.checkpoint else None
    if earlier and "batch_by_size" in cfg and not settings.sets("batch_by_size"):
        cfg.batch_by_size = earlier.get("batch_by_size", False)
    if not cfg.get("fit_batch_to_memory") or settings.sets("train_dataloader.batch_size"):
        return plan
    sizes = plan.micro_batch_choices
    if earlier:
        size = next(size for size in sizes if size <= earlier["train_dataloader"]["batch_size"])
    else:
        size = largest_micro_batch(cfg, dataset, sizes, device, dtype) or plan.micro_batch
    check_batch_statistics(cfg, size, plan.processes)
    return replace(plan, micro_batch=size)


def mixed_precision(cfg: Config) -> bool | str:
    """The config's wish, for `training_dtype`. mmengine's `AmpOptimWrapper` counts as one."""
    wish = cfg.get("mixed_precision", "gpu")
    return (wish is not False and cfg.optim_wrapper.get("type") == "AmpOptimWrapper") or wish


def _with_best_metric(cfg: Config, spec: TrainingSpec) -> TrainingSpec:
    keys = [key for key in as_list(checkpoint_hook(cfg).get("save_best")) if key != "auto"]
    return replace(spec, metrics=(*(Metric(key, key) for key in keys), *spec.metrics))


def _apply_flags(cfg: Config, flags: TrainFlags) -> None:
    if not all(cfg.get(part) for part in ("train_dataloader", "val_dataloader", "optim_wrapper")):
        raise UserError(
            "To train, a config needs train_dataloader, val_dataloader and optim_wrapper."
        )
    keys = dict(
        mixed_precision=flags.amp,
        flip=flags.flip,
        image_size=flags.image_size,
        tile=flags.tile,
        bands=flags.bands and list(flags.bands),
        patience=flags.patience,
        tracker=flags.tracker,
    )
    cfg.update({key: value for key, value in keys.items() if value is not None})
    if (patience := cfg.get("patience")) is not None and (
        type(patience) is not int or patience < 1
    ):
        raise UserError(f"--patience must be a whole number from 1 up, not {patience!r}.")
    length = flags.iters or flags.epochs
    replaced = {
        "work_dir": flags.work_dir,
        "train_cfg.max_iters": length,
        "train_cfg.max_epochs": length,
    }
    for key in flags.settings.options.keys() & {key for key, flag in replaced.items() if flag}:
        raise UserError(f"{key} would have no effect: a flag replaces it. Give only one.")
    choose_pretrained(cfg, flags.pretrained)
    randomness = dict(cfg.get("randomness") or {})
    # An unstated seed is 0 and not a random one, which a resumed run could not repeat.
    seed = (randomness.get("seed") or 0) if flags.seed is None else flags.seed
    if not 0 <= seed < 2**32:
        raise UserError(f"The seed must lie between 0 and {2**32 - 1}, not {seed}.")
    cfg.randomness = randomness | {"seed": seed}


def _resume_request(cfg: Config, flag: bool | str | Path) -> bool | Path:
    # The saved config starts a run afresh.
    in_config, cfg.resume = cfg.get("resume"), False
    if not isinstance(flag, str | Path):
        return bool(flag or in_config)
    if not Path(flag).is_file():
        raise UserError(f"There is no {flag} to resume. --resume alone finds the newest one.")
    return Path(flag)


def _build_dataset(settings: Any) -> Any:
    with config_errors("training data"):
        return DATASETS.build(settings)


def _folder_of_resumed(cfg: Config, resume: bool | Path) -> Path | None:
    # A run's own last.pth or config.py names its folder.
    named = Path(cfg.filename or "") if resume is True else resume
    if named and named.name in ("last.pth", "config.py") and is_run(named.parent):
        return named.parent
    return None


def _drop_other_runs_folders(cfg: Config) -> None:
    """A config.py of format 1 has its own run's folder as its trackers' `save_dir`."""
    for backend in entries_in(cfg.get("visualizer")):
        folder = Path(backend.get("save_dir") or "")
        if folder.name == "vis_data" and re.fullmatch(r"\d{8}_\d{6}", folder.parent.name):
            del backend["save_dir"]
