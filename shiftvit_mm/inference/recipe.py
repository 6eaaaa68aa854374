"""The part of a config that prediction needs: the model, its preprocessor and its test pipeline."""

from collections.abc import Mapping
from typing import Any

from mmengine import Config
from mmengine.registry import DATASETS

from ..errors import UserError
from ..models.build import library_scope
from .allow_list import INITIAL_WEIGHT_KEYS, check_allowed, refuse
from .base import InferenceSpec


def stored_config(meta: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the config in a checkpoint's `meta`, which is not trusted."""
    stored = meta.get("config")
    if stored is None:
        raise UserError(
            "This checkpoint was not written by shiftvit_mm, so it does not say how to build its "
            "model. Pass its config file with --config (config= in Python)."
        )
    if not isinstance(stored, Mapping):
        refuse("is not plain data")
    return stored


def stored_recipe(stored: Mapping[str, Any], spec: InferenceSpec) -> Config:
    """Return the recipe in a checkpoint's own config, if it passes the allow-list."""
    parts, library = _parts(stored), stored["default_scope"]
    imports = stored.get("custom_imports")
    check_allowed({**parts, "custom_imports": imports}, spec.allowed_types, library)
    # JSON has no tuples, and mmcv's transforms insist on them.
    parts["pipeline"] = [
        {key: tuple(value) if isinstance(value, list) else value for key, value in step.items()}
        for step in parts["pipeline"]
    ]
    return _recipe(library, parts)


def trusted_recipe(cfg: Config) -> Config:
    return _recipe(cfg.default_scope, _parts(cfg.to_dict()))


def configured_classes(cfg: Config) -> Mapping[str, Any]:
    """The `metainfo` of a trusted config's test set, for a checkpoint that names no classes."""
    dataset = _test_set(cfg.to_dict())
    with library_scope(cfg):
        kind = DATASETS.get(f"{cfg.default_scope}.{dataset.get('type')}")
    return dataset.get("metainfo") or getattr(kind, "METAINFO", {})


def _test_set(cfg: Mapping[str, Any]) -> Any:
    dataset = (cfg.get("test_dataloader") or cfg["val_dataloader"])["dataset"]
    while "pipeline" not in dataset:  # A wrapper; `pop` ends the loop on a cyclic one.
        dataset = dataset.pop("dataset", None) or dataset.pop("datasets")[0]
    return dataset


def _parts(cfg: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return {
            "model": dict(cfg["model"]),
            "data_preprocessor": cfg.get("data_preprocessor"),
            "pipeline": [dict(step, type=step["type"]) for step in _test_set(cfg)["pipeline"]],
        }
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(
            "The config needs `model` and `test_dataloader.dataset.pipeline`, written as dicts. "
            "Pass a config that has both with --config (config= in Python)."
        ) from error


def _recipe(library: str, parts: Mapping[str, Any]) -> Config:
    model = _without_initial_weights(parts["model"]) | {"train_cfg": None}
    # Every `impl` computes the same network, and the one it was trained with may not run here.
    if isinstance(backbone := model.get("backbone"), dict) and backbone.get("impl") == "fused":
        del backbone["impl"]
    if parts["data_preprocessor"] is not None:
        model.setdefault("data_preprocessor", parts["data_preprocessor"])
    return Config(
        dict(
            default_scope=library,
            model=model,
            test_dataloader=dict(dataset=dict(pipeline=parts["pipeline"])),
        )
    )


def _without_initial_weights(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            key: _without_initial_weights(item)
            for key, item in value.items()
            if key not in INITIAL_WEIGHT_KEYS
        }
    if isinstance(value, list | tuple):
        return type(value)(_without_initial_weights(item) for item in value)
    return value
