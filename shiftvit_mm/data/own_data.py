"""The data that a config names itself."""

import os
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.registry import DATASETS, DefaultScope

from ..errors import UserError
from ..utils.config import dataset_parent, entries_in, metrics_in, type_of
from .reading import missing_data
from .source import Source
from .spec import DataSpec
from .text import clean_name, list_names


def own_source(
    cfg: Config, spec: DataSpec, names: list[str], training: bool
) -> tuple[Source, list[str]] | None:
    """Return the config's own data and the loaders that use it, if it means the same to us."""
    datasets = {name: dataset_parent(cfg[f"{name}_dataloader"])["dataset"] for name in names}
    main = datasets["train" if training else "test"]
    if type_of(main) == spec.dataset.__name__:
        source = Source.from_config(main["source"], spec.dataset.default_format)
        ours = [name for name in names if type_of(datasets[name]) == type_of(main)]
        return replace(source, val_only=not training), ours
    if any(_picks_a_fold(cfg[f"{name}_dataloader"]) for name in names):
        return None
    locations = {
        name: spec.stock_location(dataset)
        for name, dataset in datasets.items()
        if not dataset.get("backend_args")
        and all(map(spec.replaces_metric, metrics_in(cfg.get(f"{name}_evaluator"))))
    }
    train, val = locations.get("train"), locations.get("val" if training else "test")
    if not val or (training and not train):
        return None
    if train and not training and not Path(train.images).is_dir():
        train = None
    root = Path(main.get("data_root") or os.path.commonpath([val.images, (train or val).images]))
    used = [name for name in names if locations.get(name) == (train if name == "train" else val)]
    data_format = spec.dataset.default_format
    return Source(data_format, str(root.absolute()), train, val, val_only=not training), used


def _picks_a_fold(loader: Any) -> bool:
    """Such a loader counts images in its own class's order, and uses only a part of its files."""
    return any(
        type_of(entry) == "KFoldDataset" or isinstance(entry.get("indices"), list | tuple)
        for entry in entries_in(loader)
    )


def build_as_configured(
    cfg: Config, task: str, loaders: list[str], classes: Sequence[str] | None
) -> dict[str, Any]:
    """Build datasets with a class or settings of their own, and see that their classes agree."""
    try:
        with DefaultScope.overwrite_default_scope(cfg.default_scope):
            datasets = {
                name: DATASETS.build(deepcopy(cfg[f"{name}_dataloader"].dataset))
                for name in loaders
            }
    except FileNotFoundError as error:
        raise missing_data(task, error.filename or str(error)) from error
    stated = (dataset.metainfo.get("classes") for dataset in datasets.values())
    lists = [list(map(clean_name, names)) for names in (classes, *stated) if names]
    for names in lists[1:]:
        if names != lists[0]:
            raise UserError(
                f"The model's classes ({list_names(lists[0])}) are not the dataset's "
                f"({list_names(names)}) in the same order. Pass --data DIR to match them by name."
            )
    return datasets
