"""Every setting either changes the run or is refused, with the one that would."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mmengine import Config

from ...errors import UserError, did_you_mean
from ...utils.config import entries_in, flatten, steps_named, type_of
from ...utils.config_keys import (
    TOP_LEVEL_KEYS,
    copies_of,
    imports_user_code,
    refuse_copied_variable,
    refuse_misspelt,
)
from ...utils.user_settings import UserSettings
from .plan import STOCK_TRAINING

_LOADER_KEYS = {
    *("dataset", "batch_size", "sampler", "batch_sampler", "collate_fn", "drop_last", "timeout"),
    *("num_workers", "persistent_workers", "pin_memory", "prefetch_factor"),
    *("worker_init_fn", "num_batch_per_epoch"),
}
# The sections that are no class's arguments, so that nothing else would refuse an unknown key.
_SECTION_KEYS = {
    **{f"{loop}_dataloader": _LOADER_KEYS for loop in ("train", "val", "test")},
    "auto_scale_lr": {"enable", "base_batch_size"},
    "randomness": {"seed", "deterministic", "diff_rank_seed"},
    "env_cfg": {"cudnn_benchmark", "mp_cfg", "dist_cfg", "resource_limit"},
    "val_cfg": {"type", "fp16"},
    "test_cfg": {"type", "fp16"},
}
# What mmengine's own loops would do, and ours do not: a pattern of keys, and what to do instead.
_UNSUPPORTED = {
    r"compile(\..*)?|efficient_conv_bn_eval|runner_type": STOCK_TRAINING,
    r"activation_checkpointing": "Set model.backbone.with_cp=True.",
    r"train_dataloader\.(worker_init_fn.*|num_batch_per_epoch|timeout)": STOCK_TRAINING,
}
# Stock configs have these too, so only a user's own are refused.
_UNUSED = {
    r"log_processor\.(?!by_epoch|type).*": "The log has one line for each logger.interval steps.",
    r"(val|test)_cfg\.fp16": "Inference is 16-bit on a GPU. `test` takes --amp and --no-amp.",
    r"experiment_name": "Name the run with --work-dir.",
    r"optim_wrapper\.loss_scale(\..*)?": "With float16 the loss scale is always dynamic.",
    r"randomness\.diff_rank_seed": "Each micro-batch has its own seed already.",
    r"train_dataloader\.sampler\.seed": "Pass --seed.",
    r"default_hooks\.checkpoint\.(?!interval|by_epoch|max_keep_ckpts|save_best|type).*": (
        "A work dir has last.pth, best.pth with the highest save_best, and max_keep_ckpts in all."
    ),
}
# These values ask for what happens anyway.
_AS_ALWAYS = {
    "optim_wrapper.loss_scale": "dynamic",
    "default_hooks.checkpoint.rule": "greater",
    "default_hooks.checkpoint.save_last": True,
    "default_hooks.checkpoint.save_optimizer": True,
    "default_hooks.checkpoint.save_param_scheduler": True,
}
_TYPES = {
    "optim_wrapper": ("", "OptimWrapper", "AmpOptimWrapper"),
    "val_cfg": ("", "ValLoop"),
    "test_cfg": ("", "TestLoop"),
}
# Twins and DNLNet have these in `paramwise_cfg`, where nothing reads them.
_MISSPELT_RULES = {"_delete", "wd_mult"}
# The data check turns these into the `source` of our dataset and metric.
_DATA_LOCATION = re.compile(
    r"\w+_(dataloader(\.dataset)+|evaluator)(\.\d+)?\.(data_root|ann_file|data_prefix|split|type)\b"
)
# Settings of other tools and of mmcv 1, and the keys that stand for them.
_FAMILIAR_NAMES = {
    **dict.fromkeys(("optimizer", "lr", "learning_rate"), "optim_wrapper.optimizer"),
    **dict.fromkeys(("epochs", "max_epochs", "total_epochs", "max_iters", "runner"), "train_cfg"),
    **dict.fromkeys(("batch_size", "num_workers", "data"), "train_dataloader"),
    "lr_config": "param_scheduler",
    "evaluation": "val_evaluator",
    "seed": "randomness.seed",
    "fp16": "mixed_precision",
}
_RESTATED = re.compile(r"^resume$|\.(metainfo|classes|metric|topk|\w*pipeline|_delete_|_scope_)\b")


def check_settings(cfg: Config, settings: UserSettings) -> None:
    """Refuse the settings of a config, not yet resolved, that nothing would read."""
    for section, known in _SECTION_KEYS.items():
        for name in (cfg.get(section) or {}).keys() - known - {"_scope_"}:
            hint = did_you_mean(name, known) or f"It takes {', '.join(sorted(known))}."
            raise UserError(f"{section} has no setting {name!r}. {hint}".strip())
    for section, types in _TYPES.items():
        if (kind := type_of(cfg.get(section) or {})) not in types:
            raise UserError(f"{section}.type is {kind}, which is not supported. {STOCK_TRAINING}")
    stated = {key: value for key, value in flatten(cfg.to_dict()).items() if value}
    _refuse_matching(stated, _UNSUPPORTED)
    asking = {
        k: v for k, v in settings.changed.items() if v not in (None, _AS_ALWAYS.get(k, False))
    }
    _refuse_matching(asking, _UNUSED)
    _check_variables(cfg, settings)
    for key in settings.changed:
        if re.match(r"model\.(train|test)_cfg\.", key) and not imports_user_code(cfg):
            _check_model_setting(cfg, key, settings)
        if key.startswith("data_preprocessor.") and (own := cfg.model.get("data_preprocessor")):
            value = flatten(own, "data_preprocessor").get(key)
            if _as_list(value) != _as_list(settings.changed[key]):
                raise UserError(
                    f"{key} would have no effect: the model has its own. Set model.{key}."
                )


def drop_stock_slips(cfg: Config, settings: UserSettings) -> None:
    """Mend what the libraries' own configs get wrong, and mmengine lets pass."""
    for key in _MISSPELT_RULES - {key.rpartition(".")[2] for key in settings.changed}:
        for rules in entries_in((cfg.get("optim_wrapper") or {}).get("paramwise_cfg")):
            rules.pop(key, None)
    for key, value in (cfg.get("train_cfg") or {}).items():
        if isinstance(value, float) and value.is_integer():
            cfg.train_cfg[key] = int(value)


def check_overrides_hold(cfg: Config, settings: UserSettings, *, has_data_flag: bool) -> None:
    """Refuse an override that a flag or the data check has since replaced or dropped."""
    if has_data_flag and steps_named("KFoldDataset", cfg.get("train_dataloader")):
        raise UserError("KFoldDataset splits the data that the config names. Leave --data out.")
    now = flatten(cfg.to_dict())
    of_metrics = {k: v for k, v in settings.changed.items() if "_evaluator." in k and v}
    for key, value in (of_metrics | flatten(settings.options)).items():
        if _DATA_LOCATION.match(key):
            if has_data_flag and key in settings.options:
                raise UserError(f"{key} would have no effect: --data replaces it. Give only one.")
        elif _as_list(now.get(key)) != _as_list(value) and not _RESTATED.search(key):
            found = f"a flag or the data makes it {now[key]!r}" if key in now else "it is not used"
            raise UserError(f"{key}={value!r} would have no effect: {found}. Leave it out.")


def _as_list(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _refuse_matching(values: Mapping[str, Any], advice: Mapping[str, str]) -> None:
    for pattern, cure in advice.items():
        for key in filter(re.compile(pattern).fullmatch, values):
            raise UserError(f"{key}={values[key]!r} would have no effect here. {cure}")


def _check_variables(cfg: Config, settings: UserSettings) -> None:
    """A file that only assigns a base's variable anew leaves the base's copies as they are."""
    assigned = set(re.findall(r"^(\w+) *[=:]", settings.text, re.MULTILINE))
    changed = {key.partition(".")[0] for key in settings.changed}
    for name in sorted((assigned | changed) - TOP_LEVEL_KEYS - {"_base_"}):
        if name not in cfg:
            continue
        for base in settings.bases:
            if name in base and base[name] != cfg[name] and _reaches_nothing(cfg, base, name):
                refuse_copied_variable(base, name)
        if len(re.findall(rf"\b{name}\b", settings.text)) <= 1:
            if name in _FAMILIAR_NAMES and name in assigned and settings.shipped:
                raise UserError(f"{name} would have no effect. Set it in {_FAMILIAR_NAMES[name]}.")
            if isinstance(cfg[name], dict) and not copies_of(cfg[name], cfg):
                refuse_misspelt(name, name, TOP_LEVEL_KEYS)


def _reaches_nothing(cfg: Config, base: Mapping[str, Any], name: str) -> bool:
    """Whether every copy of the base's value is as it was, and the new value has no other."""
    places, now, before = set(copies_of(base[name], base)), flatten(cfg.to_dict()), flatten(base)
    kept = {place for place in copies_of(base[name], cfg) if now.get(place) == before.get(place)}
    is_text = isinstance(cfg[name], str)  # A short path also starts texts that are as they were.
    new = {p for p in copies_of(cfg[name], cfg) if not is_text or now.get(p) != before.get(p)}
    return places <= kept and not new


def _check_model_setting(cfg: Config, key: str, settings: UserSettings) -> None:
    """A model takes `train_cfg` and `test_cfg` as plain dicts, and ignores what it never reads."""
    library, (_, section, outer, *_) = cfg.default_scope, key.split(".")
    if all(
        outer not in (base["model"].get(section) or {})
        for base in settings.bases
        if "model" in base
    ):
        parts = [
            n for n, part in cfg.model[section].items() if isinstance(part, dict) and outer in part
        ]
        if parts:
            right = " or ".join(key.replace(section, f"{section}.{part}", 1) for part in parts)
            raise UserError(f"{key} would have no effect. Did you mean {right}?")
    for name in key.split(".")[2:]:
        if not name.isdigit() and name not in _words_in_models(library):
            hint = did_you_mean(name, _words_in_models(library))
            raise UserError(f"{key} would have no effect: no model reads {name!r}. {hint}".strip())


@cache
def _words_in_models(library: str) -> set[str]:
    specs = filter(None, map(find_spec, (library, "shiftvit_mm", "mmcv")))
    folders = [Path(str(spec.origin)).parent / part for spec in specs for part in ("models", "ops")]
    texts = (path.read_text(encoding="utf-8") for f in folders for path in f.rglob("*.py"))
    return {word for text in texts for word in re.findall(r"\w+", text)}
