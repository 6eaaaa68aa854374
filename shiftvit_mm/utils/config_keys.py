"""Refuse a key that nothing reads: a misspelt one, or a variable that is already copied."""

import difflib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from ..errors import UserError, listed
from .config import as_list

_MISSPELT_FROM = 0.85
_LOOPS = ("train", "val", "test")
# The keys that we add to mmengine's. The reference of the docs prints these sentences.
OWN_KEYS = {
    "mixed_precision": '`True`, `False`, `"gpu"` (the default), or `"native"`: also on a CPU with '
    "bfloat16 instructions.",
    "fit_to_data": "`False` keeps a paper's start and plan on your own data.",
    "fit_batch_to_memory": "Whether a GPU holds as many images at once as fit. On in our configs.",
    "batch_by_size": "Whether the images held at once have a like shape and share their scale.",
    "augment_on_device": "Whether segmentors and classifiers augment in batches, on the device. "
    "By default on a GPU only.",
    "save_every_minutes": "The longest time between two checkpoints.",
    "whole_image": "`False` keeps the recipe's crops for a classifier on your own data.",
    "cuda_graphs": "`False` never replays the training passes as a CUDA graph.",
    "schedule_epochs": "The recipe's epochs, which hooks see. A run's `config.py` records them.",
    **{
        key: f"As `train --{key.replace('_', '-')}`."
        for key in ("bands", "flip", "image_size", "tile", "patience", "tracker")
    },
}
# What we or mmengine read at the top of a config. Any other name there is only a variable.
TOP_LEVEL_KEYS = {
    *(f"{loop}_{part}" for loop in _LOOPS for part in ("dataloader", "cfg")),
    *("val_evaluator", "test_evaluator", "tta_model", "tta_pipeline", "model", "data_preprocessor"),
    *("optim_wrapper", "param_scheduler", "auto_scale_lr", "default_hooks", "custom_hooks"),
    *("default_scope", "custom_imports", "env_cfg", "randomness", "visualizer", "log_level"),
    *("log_processor", "load_from", "resume", "work_dir", "launcher", "experiment_name"),
    *("sync_bn", "find_unused_parameters", "model_wrapper_cfg"),
    *("compile", "activation_checkpointing", "efficient_conv_bn_eval", "runner_type"),
    *OWN_KEYS,
}


def check_key(cfg: Mapping[str, Any], key: str) -> None:
    """Refuse an override of the dotted `key` that would leave the run as it is."""
    name = key.partition(".")[0]
    if name not in TOP_LEVEL_KEYS:
        refuse_copied_variable(cfg, key)
        refuse_misspelt(key, name, TOP_LEVEL_KEYS)
        if not imports_user_code(cfg):
            raise UserError(f"{key} would have no effect: nothing reads a setting {name!r}.")
    node: Any = dict(cfg.items())
    for part in key.split("."):
        # A class refuses an unknown argument itself.
        if not isinstance(node, Mapping) or part in ("paramwise_cfg", "metainfo"):
            return
        if part not in node and "type" not in node and part not in TOP_LEVEL_KEYS:
            refuse_misspelt(key, part, node)
        node = node.get(part)


def drop_size_variable(cfg: Config) -> None:
    """Many stock configs call a pair of sides `image_size`, which is not our setting of that name.

    A pair that the file itself assigns and nothing uses stays, to be refused.
    """
    if isinstance(pair := cfg.get("image_size"), list | tuple):
        cfg.pop("image_size")
        path = Path(cfg.filename or "")
        own = path.read_text(encoding="utf-8") if path.is_file() else ""
        if re.search(r"^image_size *=", own, re.MULTILINE) and not copies_of(pair, cfg):
            cfg.image_size = pair


def refuse_misspelt(key: str, name: str, known: Any) -> None:
    if close := difflib.get_close_matches(name, list(map(str, known)), 1, _MISSPELT_FROM):
        raise UserError(f"{key}: there is no setting {name!r}. Did you mean {close[0]!r}?")


def refuse_copied_variable(cfg: Mapping[str, Any], key: str) -> None:
    """Name the settings that hold a copy of the variable at the start of `key`, if any do."""
    name, dot, rest = key.partition(".")
    if places := copies_of(cfg.get(name), cfg):
        cure = ", or pass --data DIR" if name == "data_root" else ""
        raise UserError(
            f"{key} would have no effect: the config has already copied {name}. Set "
            f"{listed([place + dot + rest for place in places], 6)} instead{cure}."
        )


def copies_of(value: Any, cfg: Mapping[str, Any]) -> list[str]:
    """The dotted keys of the settings that equal `value`, or that start with it if it is text."""
    settings = {key: node for key, node in cfg.items() if key in TOP_LEVEL_KEYS}
    return [] if value in (None, "") else list(_find(_comparable(value), _comparable(settings), ""))


def imports_user_code(cfg: Mapping[str, Any]) -> bool:
    """A user's own hook may read any setting."""
    modules = as_list((cfg.get("custom_imports") or {}).get("imports"))
    return any(not str(module).startswith(("shiftvit_mm", "mm")) for module in modules)


def _find(value: Any, node: Any, place: str) -> Iterator[str]:
    starts_with_it = isinstance(value, str) and isinstance(node, str) and node.startswith(value)
    if starts_with_it or (type(node) is type(value) and node == value):
        yield place.removeprefix(".")
    elif isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _find(value, child, f"{place}.{key}")


def _comparable(node: Any) -> Any:
    """mmengine marks some copies with their library, and `--cfg-options` has no tuples."""
    if isinstance(node, Mapping):
        return {key: _comparable(child) for key, child in node.items() if key != "_scope_"}
    return [_comparable(child) for child in node] if isinstance(node, list | tuple) else node
