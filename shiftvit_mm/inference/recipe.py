"""The part of a config that prediction needs: the model, its preprocessor and its test pipeline."""

import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mmengine import Config
from mmengine.registry import DATASETS
from torch import OutOfMemoryError

from ..checkpoint.format import Checkpoint
from ..errors import UserError
from ..models.build import library_scope
from .allow_list import CUT_KEYS, check_allowed, leaves, refuse
from .memory import WeightBudget, check_numbers


def stored_config(meta: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the config in a checkpoint's `meta`, which is not trusted."""
    stored = meta.get("config")
    if stored is None:
        raise UserError(
            "This checkpoint was not written by shiftvit_mm, so it does not say how to build its "
            "model. Pass its config file with --config (config= in Python)."
        )
    if type(stored) is not dict:
        refuse("is not plain data")
    return stored


def stored_recipe(stored: Mapping[str, Any]) -> Config:
    """Return the recipe in a checkpoint's own config, if it passes the allow-list and the limits.

    Args:
        stored: What `stored_config` returned, with one of the three libraries as `default_scope`.
    """
    parts, library = config_parts(stored), stored["default_scope"]
    check_allowed(parts, library)
    # JSON has no tuples, and mmcv's transforms insist on them.
    parts["pipeline"] = [
        {key: tuple(value) if isinstance(value, list) else value for key, value in step.items()}
        for step in parts["pipeline"]
    ]
    recipe = _recipe(library, parts)
    check_numbers(config_parts(recipe.to_dict()))
    return recipe


@contextmanager
def guarded_build(stored: Mapping[str, Any], checkpoint: Checkpoint) -> Iterator[None]:
    """Surrounds building a model from a checkpoint's own config and loading its weights.

    Args:
        stored: What `stored_config` returned.
        checkpoint: The checkpoint that holds it.
    """
    try:
        with WeightBudget(checkpoint.tensors.values()):
            yield
    except UserError as error:
        imports = [
            name
            for _, name in leaves(stored.get("custom_imports"), ("",))
            if isinstance(name, str) and name.partition(".")[0] != "shiftvit_mm"
        ]
        if not imports:
            raise
        # Such a module may have replaced one of the libraries' types.
        refuse(
            f"sets custom_imports to {reprlib.repr(imports)}, which are never imported, and "
            f"its model does not load without them ({str(error).partition('. ')[0]})"
        )
    except OutOfMemoryError:
        raise
    except (ArithmeticError, AttributeError, ImportError, LookupError, RuntimeError) as error:
        refuse(f"cannot be built ({type(error).__name__}: {error!s:.200})")


def trusted_recipe(cfg: Config) -> Config:
    """Return the recipe in a config that the user gave."""
    return _recipe(cfg.default_scope, config_parts(cfg.to_dict()))


def configured_classes(cfg: Config) -> Mapping[str, Any]:
    """The `metainfo` of a trusted config's test set, for a checkpoint that names no classes."""
    dataset = _test_set(cfg.to_dict())
    with library_scope(cfg):
        kind = DATASETS.get(f"{cfg.default_scope}.{dataset.get('type')}")
    return dataset.get("metainfo") or getattr(kind, "METAINFO", {})


def _test_set(cfg: Mapping[str, Any]) -> Any:
    dataset = (cfg.get("test_dataloader") or cfg["val_dataloader"])["dataset"]
    while "pipeline" not in dataset:  # A wrapper.
        dataset = dataset.get("dataset") or dataset["datasets"][0]
    return dataset


def config_parts(cfg: Mapping[str, Any]) -> dict[str, Any]:
    """Return a config's `model`, `data_preprocessor` and test `pipeline`."""
    try:
        return {
            "model": _student(dict(cfg["model"])),
            "data_preprocessor": cfg.get("data_preprocessor"),
            "pipeline": [dict(step, type=step["type"]) for step in _test_set(cfg)["pipeline"]],
        }
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(
            "The config needs `model` and `test_dataloader.dataset.pipeline`, written as dicts. "
            "Pass a config that has both with --config (config= in Python)."
        ) from error


def _student(model: dict[str, Any]) -> dict[str, Any]:
    """A distilled detector reads its teacher from files, and predicts without it."""
    if model.get("type") not in ("KnowledgeDistillationSingleStageDetector", "LAD"):
        return model
    student = {key: value for key, value in model.items() if "teacher" not in key}
    return student | {"type": "SingleStageDetector"}


def _recipe(library: str, parts: Mapping[str, Any]) -> Config:
    model = _without_cut_keys(parts["model"]) | {"train_cfg": None}
    # Every `impl` computes the same network, and the one it was trained with may not run here.
    if isinstance(backbone := model.get("backbone"), dict) and backbone.get("impl") == "fused":
        del backbone["impl"]
    if parts["data_preprocessor"] is not None:
        model.setdefault("data_preprocessor", _without_cut_keys(parts["data_preprocessor"]))
    return Config(
        dict(
            default_scope=library,
            model=model,
            test_dataloader=dict(dataset=dict(pipeline=_without_cut_keys(parts["pipeline"]))),
        )
    )


def _without_cut_keys(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_cut_keys(item) for key, item in value.items() if key not in CUT_KEYS}
    if isinstance(value, list | tuple):
        return type(value)(_without_cut_keys(item) for item in value)
    return value
