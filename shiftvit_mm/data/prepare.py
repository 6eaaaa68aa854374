"""Fit a config to a dataset."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from mmengine import Config

from ..errors import UserError
from ..tasks import Task
from ..utils.config import (
    add_imports,
    holder_of_dataset,
    set_class_count,
)
from . import classification, detection, segmentation
from .classes import check_stated, match_labels
from .corpus import Corpus
from .images import StrPath
from .own_data import build_as_configured, own_source
from .reading import expected, read_corpus, recognise
from .report import make_report, summary_lines
from .source import UNSPLIT, Source, split_named
from .text import clean_name, read_lines

TASK_MODULES: dict[Task, ModuleType] = {
    Task.DETECTION: detection,
    Task.SEGMENTATION: segmentation,
    Task.CLASSIFICATION: classification,
}
_SAMPLE_IMAGES = 8


@dataclass(frozen=True)
class PreparedData:
    """`summary` is text for the console, and `report` the whole check as JSON-able data."""

    classes: list[str]
    summary: str
    report: dict[str, Any]
    sample_images: list[Path]


def prepare_data(
    cfg: Config,
    folder: StrPath | None,
    *,
    training: bool,
    classes: Sequence[str] | None = None,
    held_out: Sequence[str] | None = None,
    needs_images: bool = True,
) -> PreparedData:
    """Check the data in `folder`, or else the config's own, and edit `cfg` to use it.

    `classes` and `held_out` come from the metainfo of a checkpoint under test: labels follow its
    class order, and the images that it was trained on are not scored. Scoring a results file
    does not need the images.
    """
    task = Task.of(cfg)
    module = TASK_MODULES[task]
    names = [name for name in ("train", "val", "test") if cfg.get(f"{name}_dataloader")]
    if (needed := "train" if training else "test") not in names:
        raise UserError(f"The config has no {needed}_dataloader. Add one.")
    notes: list[str] = []
    if folder is not None:
        source = source_in(Path(folder), task, notes, val_only=not training)[1]
    elif own := own_source(cfg, module, names, training):
        source, names = own
    else:
        loaders = [name for name in names if (name != "test") == training]
        return _as_configured(cfg, build_as_configured(cfg, loaders, classes))
    corpus = read_corpus(task, source)
    if needs_images and not corpus.has_images:
        raise UserError(f"{source.root} has annotations but no images. {expected(task)}")
    if held_out and not source.train:
        source, corpus = _without_trained_images(task, source, corpus, held_out)
    if held_out and corpus.held_out and corpus.held_out_digest not in held_out:
        notes.append(_other_held_out_part(source, held_out))

    for name in names:  # Loaders may share one dataset entry, which each must edit for itself.
        cfg[f"{name}_dataloader"] = deepcopy(cfg[f"{name}_dataloader"])
    holders = {name: holder_of_dataset(cfg[f"{name}_dataloader"]) for name in names}
    old = [holder["dataset"] for holder in holders.values()]
    classes = _model_classes(corpus, old, classes, is_own=folder is None)
    for name, holder in holders.items():
        holder["dataset"] = dict(
            type=f"shiftvit_mm.{module.DATASET}",
            **_split_settings(source, name),
            **({} if classes == corpus.classes else dict(classes=classes)),
            **_kept_settings(holder["dataset"], corpus, is_own=folder is None),
        )
    datasets = {name: holder["dataset"] for name, holder in holders.items()}
    notes += module.fit(cfg, corpus, datasets)
    set_class_count(cfg, len(classes))
    add_imports(cfg, *module.IMPORTS)
    for name in module.IMPORTS:
        import_module(name)

    report, val = make_report(task, source, corpus, notes), corpus.splits["val"]
    shown = range(0, len(val), max(1, len(val) // _SAMPLE_IMAGES))[:_SAMPLE_IMAGES]
    return PreparedData(
        classes=classes,
        summary="\n".join(summary_lines(report)),
        report=report,
        sample_images=[Path(val[index].path) for index in shown],
    )


def source_in(
    folder: Path, task: Task | None, notes: list[str], *, val_only: bool
) -> tuple[Task, Source]:
    task, root, splits = recognise(folder, task)
    # A split's own folder, such as DIR/test, is all for scoring.
    if val_only and splits.keys() == {UNSPLIT} and split_named(root.name) in ("val", "test"):
        splits = {"val": splits[UNSPLIT]}
    source = Source.from_splits(root, splits, val_only=val_only)
    if "test" in splits and splits["test"] not in source.locations.values():
        notes.append("The test split is not used, since there is a validation split.")
    return task, source


def _other_held_out_part(source: Source, held_out: Sequence[str]) -> str:
    if source.digest in held_out:
        raise UserError(
            f"The images in {source.root} have changed since the checkpoint was trained, so the "
            "part held out now may include trained ones. Score a folder called val, with new "
            "images or those under `held_out` in the run's data.json."
        )
    return (
        "The checkpoint held out other images. If it was trained on these, the score is too high."
    )


def _without_trained_images(
    task: Task, source: Source, corpus: Corpus, held_out: Sequence[str]
) -> tuple[Source, Corpus]:
    """Score only the held-out part of a lone validation split that the model was trained on."""
    shared = Source(source.root, source.val, None, val_only=True)
    with suppress(UserError):  # Too few images to hold any out: no model was trained here.
        if (split := read_corpus(task, shared)).held_out_digest in held_out:
            return shared, split
    return source, corpus


def _split_settings(source: Source, loader: str) -> dict[str, Any]:
    if loader != "train":
        return dict(source=source.to_config(), split="val", test_mode=True)
    if not source.train:
        source = replace(source, train=source.val, val=None)
    return dict(source=replace(source, val_only=False).to_config(), split="train")


def _kept_settings(dataset: dict[str, Any], corpus: Corpus, *, is_own: bool) -> dict[str, Any]:
    if "datasets" in dataset:
        return _kept_settings(dataset["datasets"][0], corpus, is_own=is_own)
    # Images without objects are a user's negatives. Only COCO's recipes leave them out.
    keeps = dict(indices=is_own, filter_cfg=is_own or corpus.standard == "COCO", pipeline=True)
    return {key: dataset[key] for key, keep in keeps.items() if keep and dataset.get(key)}


def _model_classes(
    corpus: Corpus, datasets: list[dict[str, Any]], given: Sequence[str] | None, *, is_own: bool
) -> list[str]:
    classes = corpus.classes
    for dataset in datasets[::-1]:
        is_ours = "source" in dataset
        stated = dataset.get("classes") or (dataset.get("metainfo") or {}).get("classes")
        if stated and (is_own or not is_ours):
            classes = read_lines(stated) if isinstance(stated, str) else list(stated)
            if not is_ours:
                check_stated(corpus, classes)
    classes = [clean_name(name) for name in given or classes]
    match_labels(corpus, classes)
    return classes


def _as_configured(cfg: Config, datasets: dict[str, Any]) -> PreparedData:
    task, last = Task.of(cfg), list(datasets.values())[-1]
    classes = list(last.metainfo.get("classes") or [])
    if classes:
        set_class_count(cfg, len(classes))
    paths = (last.get_data_info(i).get("img_path") for i in range(min(len(last), _SAMPLE_IMAGES)))
    images = {name: len(dataset) for name, dataset in datasets.items()}
    return PreparedData(
        classes=classes,
        summary="Data: the config's dataset has settings of its own, and is used unchecked.",
        report=dict(task=task.value, classes=classes, images=images),
        sample_images=[Path(path) for path in paths if path],
    )
