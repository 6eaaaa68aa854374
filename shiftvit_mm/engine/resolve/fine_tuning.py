"""Fit a paper's recipe to a user's own data. docs/training.md has the rule."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from mmengine import Config
from mmengine.dist import get_world_size

from ...checkpoint.loading import CLASS_LAYERS
from ...checkpoint.zoo import ZooModel, model_of_config
from ...data import PreparedData
from ...data.image_size import image_size_of
from ...errors import UserError
from ...utils.config import type_of
from ...utils.user_settings import UserSettings
from .plan import Plan, make_plan
from .starting_point import StartingPoint

if TYPE_CHECKING:
    from .training import TrainFlags

_PAPERS_DATASETS = ("COCO", "ADE20K", "ImageNet")
_LENGTH_KEYS = ("train_cfg.max_epochs", "train_cfg.max_iters")
_BATCH_KEYS = ("auto_scale_lr.enable", "auto_scale_lr.base_batch_size", "accumulative_counts")
_SIZED = re.compile(r"\.pipeline\b|data_preprocessor\.size$|\.img_size$")
_HEADS = ("neck", "rpn_head", "roi_head", "decode_head", "auxiliary_head")
_FEWEST_STEPS, _MOST_STEPS = 500, 20_000
_FEWEST_EPOCHS = 12  # A large dataset takes more than `_MOST_STEPS` to see this often.
_RATE_AT_BATCH_16 = 1e-4
_NEW_LAYER_FACTOR = 10
_WARMUP_SHARE, _LONGEST_WARMUP = 0.1, 500
_VALIDATIONS = 10
_MOST_ENLARGEMENT, _SMALLEST_SIZE, _SIZE_DIVISOR = 2, 64, 32


@dataclass(frozen=True)
class _Rule:
    """The batch is about `batch_factor` times the root of the number of training images."""

    batch_factor: float
    batches: tuple[int, int]
    epochs: Mapping[str, int]


_DENSE = _Rule(0.35, (2, 16), dict(model=20, backbone=30, random=150))
# A pooling head's batch norm sees one value for each image, and two values say nothing.
_PER_PIXEL = replace(_DENSE, batches=(4, 16))
_WHOLE_IMAGE = _Rule(0.7, (8, 256), dict(model=20, backbone=20, random=200))


def recipe_to_fit(cfg: Config, flags: "TrainFlags", data: PreparedData) -> ZooModel | None:
    """Return the paper's model that `cfg` builds on, if it is to be fitted to the user's data."""
    if not isinstance(wish := cfg.get("fit_to_data", True), bool):
        raise UserError(f"fit_to_data must be True or False, not {wish!r}.")
    if not (wish and flags.data and data.corpus) or data.corpus.standard in _PAPERS_DATASETS:
        return None
    model = next(filter(None, map(model_of_config, flags.settings.shipped)), None)
    # These are recipes for fine-tuning already, and CIFAR-100 cannot be told from other folders.
    return model if model and model.dataset != "CIFAR-100" else None


def fitted_image_size(cfg: Config, settings: UserSettings, data: PreparedData) -> int | None:
    """Return a size below the recipe's, if that would enlarge the photos far beyond their own."""
    is_sized = any(_SIZED.search(key) for key in settings.changed)
    if is_sized or _sets_length(settings) or cfg.get("image_size") or data.choices.tile:
        return None
    assert data.corpus
    own = np.percentile(data.corpus.splits["train"].sizes.max(axis=1), 90)
    size = max(_SMALLEST_SIZE, int(_MOST_ENLARGEMENT * own) // _SIZE_DIVISOR * _SIZE_DIVISOR)
    return size if size < (image_size_of(cfg) or 0) else None


def plan_run(
    cfg: Config,
    flags: "TrainFlags",
    images: int,
    batch_size: int | None = None,
    steps: int | None = None,
) -> Plan:
    """Return the recipe's plan, at this batch and length unless the user gives others."""
    has_batch = flags.auto_scale_lr or any(map(flags.settings.sets, _BATCH_KEYS))
    has_length = flags.epochs is not None or flags.iters is not None
    return make_plan(
        cfg,
        images,
        get_world_size(),
        epochs=flags.epochs,
        iters=flags.iters if has_length else steps,
        batch_size=flags.batch_size if has_batch or flags.batch_size is not None else batch_size,
        auto_scale_lr=flags.auto_scale_lr,
        settings=flags.settings,
    )


def fit_plan(cfg: Config, flags: "TrainFlags", images: int, start: StartingPoint) -> Plan:
    """Return the fitted plan, and give `cfg` its layers' rates.

    Args:
        cfg: The config, fitted to the data. One that sets its own length keeps its plan.
        flags: Each of these, and each key that the user has set, replaces its part of the rule.
        images: How many there are to train on.
        start: The initial weights. A resumed run keeps the plan that it began with.
    """
    if _sets_length(flags.settings):
        return plan_run(cfg, flags, images)
    if start.resumes and start.checkpoint:
        return _resumed_plan(cfg, flags, images, start.checkpoint.meta["config"])
    settings, cfg.fit_to_data = flags.settings, True
    rule = _WHOLE_IMAGE if "head" in cfg.model else _DENSE
    rule = _PER_PIXEL if "decode_head" in cfg.model else rule
    kind, new_layers = _kind_of_start(cfg, start)
    batch = _batch(rule, cfg, settings, images)
    steps_per_epoch = plan_run(cfg, flags, images, batch).steps_per_epoch
    most = max(_MOST_STEPS, _FEWEST_EPOCHS * steps_per_epoch)
    steps = min(max(rule.epochs[kind] * steps_per_epoch, _FEWEST_STEPS), most)
    plan = plan_run(cfg, flags, images, batch, steps)

    lr = plan.lr  # Other optimizers keep their recipe's, which is linear in the batch.
    if type_of(cfg.optim_wrapper.optimizer) == "AdamW" and not _sets_rate(settings):
        lr = _RATE_AT_BATCH_16 * math.sqrt(plan.batch_size / 16)
        if new_layers and not _sets_layer_rates(settings):
            faster = {name: dict(lr_mult=_NEW_LAYER_FACTOR) for name in new_layers}
            cfg.optim_wrapper.setdefault("paramwise_cfg", {})["custom_keys"] = faster
    interval = math.ceil(max(plan.steps, _FEWEST_STEPS) / _VALIDATIONS)
    return _unless_set(cfg, settings, plan, lr, _warmup_and_cosine(plan.steps), interval, interval)


def _resumed_plan(
    cfg: Config, flags: "TrainFlags", images: int, earlier: Mapping[str, Any]
) -> Plan:
    """Return the plan of the checkpoint's config `earlier`, but for what the user gives anew."""
    settings, loop = flags.settings, earlier["train_cfg"]
    batch = earlier["auto_scale_lr"]["base_batch_size"]
    # The batch stays, even if it now holds more than the data.
    plan = plan_run(cfg, flags, max(images, batch), batch, loop["max_iters"])
    schedulers = earlier["param_scheduler"]
    if was_fitted := earlier.get("fit_to_data"):
        cfg.fit_to_data = True
        rates = earlier["optim_wrapper"].get("paramwise_cfg", {}).get("custom_keys")
        if rates and not _sets_layer_rates(settings):
            cfg.optim_wrapper.setdefault("paramwise_cfg", {})["custom_keys"] = rates
    if plan.steps != loop["max_iters"]:
        schedulers = _warmup_and_cosine(plan.steps) if was_fitted else plan.schedulers
    lr = earlier["optim_wrapper"]["optimizer"]["lr"]
    saving = earlier["default_hooks"]["checkpoint"]["interval"]
    kept = _unless_set(cfg, settings, plan, lr, schedulers, loop["val_interval"], saving)
    if was_fitted:
        return kept
    # The recipe scales what the user has set, as it did when the run began.
    is_scaled = dict(lr=_sets_rate(settings), val_interval=settings.sets("train_cfg.val_interval"))
    scaled = {name: getattr(plan, name) for name, is_set in is_scaled.items() if is_set}
    return replace(kept, **{"val_begin": loop["val_begin"], **scaled})


def _unless_set(
    cfg: Config,
    settings: UserSettings,
    plan: Plan,
    lr: float,
    schedulers: list[dict[str, Any]],
    val_interval: int,
    save_interval: int,
) -> Plan:
    """Put these into `plan`. The user's own rate and interval hold as they are written."""
    if _sets_rate(settings):
        lr = cfg.optim_wrapper.optimizer.lr
    if settings.sets("train_cfg.val_interval"):
        unit = plan.steps_per_epoch if "max_epochs" in cfg.train_cfg else 1
        val_interval = save_interval = cfg.train_cfg.val_interval * unit
    has_saving = settings.sets("default_hooks.checkpoint.interval")
    return replace(
        plan,
        lr=lr,
        schedulers=plan.schedulers if _sets_below("param_scheduler", settings) else schedulers,
        val_interval=val_interval,
        val_begin=plan.val_begin if settings.sets("train_cfg.val_begin") else 1,
        save_interval=plan.save_interval if has_saving else save_interval,
    )


def _batch(rule: _Rule, cfg: Config, settings: UserSettings, images: int) -> int:
    (fewest, most), processes = rule.batches, get_world_size()
    size = 2 ** round(math.log2(rule.batch_factor * math.sqrt(images)))
    # Two images for each process, as batch norm needs.
    share = max(math.ceil(min(max(size, fewest), most) / processes), 2)
    held = cfg.train_dataloader.batch_size
    if settings.sets("train_dataloader.batch_size") and isinstance(held, int):
        share = max(share, held)
    return share * processes


def _kind_of_start(cfg: Config, start: StartingPoint) -> tuple[str, list[str]]:
    """Return which of `_Rule.epochs` applies, and keys for the layers that are not yet trained."""
    if start.is_random:
        return "random", []
    if "head" in cfg.model:  # A classifier's neck only pools.
        return "model", [f".{name}." for name in CLASS_LAYERS["head"]]
    tensors = start.checkpoint.tensors if start.checkpoint else {}
    loaded = {name.partition(".")[0] for name in tensors}
    new = [f".{part}." for part in _HEADS if cfg.model.get(part) and part not in loaded]
    if set(new) - {".auxiliary_head."}:
        return "backbone", new
    heads = cfg.model.get("roi_head") or {}
    absent = () if heads.get("mask_head") else ("conv_logits",)
    layers = (name for part, names in CLASS_LAYERS.items() if cfg.model.get(part) for name in names)
    return "model", new + [f".{name}." for name in layers if name not in absent]


def _warmup_and_cosine(steps: int) -> list[dict[str, Any]]:
    warmup = min(round(steps * _WARMUP_SHARE), _LONGEST_WARMUP)
    ramp = [dict(type="LinearLR", start_factor=0.01, begin=0, end=warmup)] if warmup > 1 else []
    cosine = dict(type="CosineAnnealingLR", begin=warmup if ramp else 0, end=steps)
    return [scheduler | {"by_epoch": False} for scheduler in [*ramp, cosine]]


def _sets_length(settings: UserSettings) -> bool:
    return any(map(settings.sets, _LENGTH_KEYS))


def _sets_rate(settings: UserSettings) -> bool:
    return settings.sets("optim_wrapper.optimizer.lr")


def _sets_layer_rates(settings: UserSettings) -> bool:
    keys = ("optim_wrapper.paramwise_cfg.custom_keys", "optim_wrapper.constructor")
    return any(_sets_below(key, settings) for key in keys)


def _sets_below(key: str, settings: UserSettings) -> bool:
    return settings.sets(key) or any(name.startswith(f"{key}.") for name in settings.changed)
