"""A config that moves one loader to other data must not leave the others behind unnoticed."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from ...data.source import split_named
from ...errors import UserError
from ...utils.config import dataset_parent, entries_in, flatten, metrics_in, path_in
from ...utils.user_settings import UserSettings

_PATH_KEYS = ("data_root", "ann_file", "data_prefix")


def settle_data_paths(cfg: Config, settings: UserSettings) -> None:
    """Move what mirrors validation along with it. Refuse validation that training has left."""
    _refuse_paths_beside_a_source(cfg)
    for base, edits in zip(settings.bases, settings.edits, strict=True):
        if _paths(cfg, "val") != _paths(base, "val"):
            _follow_validation(cfg, base, edits)
        elif not _states_paths(edits, "val"):
            _refuse_if_left_behind(cfg, base)


def _datasets(cfg: Mapping[str, Any], loop: str) -> list[Any]:
    entries = entries_in((cfg.get(f"{loop}_dataloader") or {}).get("dataset"))
    return [entry for entry in entries if any(map(entry.get, _PATH_KEYS))]


def _images(dataset: Mapping[str, Any]) -> set[str]:
    prefixes = flatten(dataset.get("data_prefix")).values()
    return {path_in(dataset, prefix) for prefix in prefixes if isinstance(prefix, str | None)}


def _files(dataset: Mapping[str, Any]) -> set[str]:
    labels = dataset.get("ann_file")
    listed = {path_in(dataset, labels)} if labels and isinstance(labels, str) else set()
    return _images(dataset) | listed or {path_in(dataset, None)}


def _paths(cfg: Mapping[str, Any], loop: str) -> list[set[str]]:
    return [_files(dataset) for dataset in _datasets(cfg, loop)]


def _home(dataset: Mapping[str, Any]) -> Path:
    """The folder that a split shares with the other splits of its dataset."""
    try:
        folder = Path(os.path.commonpath(list(_files(dataset))))
    except ValueError:  # On several drives.
        folder = Path(min(_files(dataset)))
    return folder.parent if split_named(folder.name) else folder


def _states_paths(edits: UserSettings, loop: str) -> bool:
    loader = f"{loop}_dataloader"
    given = (key.split(".") for key in edits.changed if key.startswith(loader))
    in_options = any(part in _PATH_KEYS for parts in given for part in parts)
    return in_options or any(edits.sets(f"{loader}.{key}") for key in _PATH_KEYS)


def _refuse_if_left_behind(cfg: Config, base: Mapping[str, Any]) -> None:
    """Other labels for the same images, and other splits of the same dataset, leave nothing."""
    homes = set(map(_home, _datasets(base, "val")))
    old = [dataset for dataset in _datasets(base, "train") if _home(dataset) in homes]
    images = {folder for dataset in old for folder in _images(dataset)}
    new = _datasets(cfg, "train")
    if old and new and not any(_home(each) in homes or _images(each) & images for each in new):
        raise UserError(
            f"train_dataloader now reads {_home(new[0])}, but val_dataloader would still score "
            f"{_home(old[0])}. Set val_dataloader.dataset.data_root too, and its ann_file and "
            "data_prefix if they differ. If the old data is meant, state its path there. Or pass "
            "--data DIR."
        )


def _follow_validation(cfg: Config, base: Mapping[str, Any], edits: UserSettings) -> None:
    old, new = _datasets(base, "val"), _datasets(cfg, "val")
    loops = ["val"]
    if _paths(cfg, "test") == _paths(base, "val") and not _states_paths(edits, "test"):
        test, val = (dataset_parent(cfg[f"{loop}_dataloader"]) for loop in ("test", "val"))
        own = {key: test["dataset"][key] for key in ("pipeline",) if key in test["dataset"]}
        test["dataset"] = {**val["dataset"], **own}
        loops.append("test")
    if len(old) != 1 or len(new) != 1 or not new[0].get("ann_file"):
        return
    for metric in metrics_in([cfg.get(f"{loop}_evaluator") for loop in loops]):
        if metric.get("ann_file") and path_in({}, metric["ann_file"]) in _files(old[0]):
            metric["ann_file"] = path_in(new[0], new[0]["ann_file"])


def _refuse_paths_beside_a_source(cfg: Config) -> None:
    for loop in ("train", "val", "test"):
        for dataset in _datasets(cfg, loop):
            if "source" in dataset and str(dataset.get("type")).startswith("shiftvit_mm."):
                raise UserError(
                    f"{loop}_dataloader.dataset.{next(filter(dataset.get, _PATH_KEYS))} would have "
                    "no effect: a run's saved config names its data in `source`. Pass --data DIR."
                )
