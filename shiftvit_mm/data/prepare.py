"""Fit a config to a dataset."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from mmengine import Config

from ..checkpoint.format import Checkpoint
from ..errors import UserError
from ..utils.config import (
    add_imports,
    dataset_parent,
    entries_in,
    set_num_classes,
)
from .choices import Choices, asked_for, check_fit, decide
from .classes import check_stated, match_labels
from .corpus import TRAINED_AND_SCORED, Corpus
from .fingerprint import Fingerprint, records_of_dataset
from .image_size import scored_loader, set_image_size
from .images import StrPath
from .own_data import build_as_configured, own_source
from .reading import expected_layouts, find_source, read_corpus
from .report import make_report, summary_lines
from .source import Source
from .spec import DataSpec
from .switched_pipelines import apply_to_switched_pipelines
from .text import clean_name, printable, read_lines
from .tiles import crop_side, decide_tiles, require_tiles

_SAMPLE_IMAGES = 8


@dataclass(frozen=True)
class PreparedData:
    """A checked dataset.

    Args:
        classes: The model's class names, by label.
        summary: Text for the console.
        report: The whole check, as data for JSON.
        sample_images: A few validation images.
        corpus: The parsed dataset. None if the config's own dataset class reads it.
        choices: What the training data decided, such as how pixels are read.
        fingerprint: Its images, labels and split, by content.
    """

    classes: list[str]
    summary: str
    report: dict[str, Any]
    sample_images: list[Path]
    corpus: Corpus | None = field(default=None, compare=False)
    choices: Choices = field(default_factory=Choices)
    fingerprint: Fingerprint = field(compare=False, kw_only=True)

    def is_as_resumed(self, cfg: Config, checkpoint: Checkpoint) -> bool:
        """Whether `prepare_data` gives the same split and choices for this run's checkpoint."""
        if not self.corpus:
            return True
        earlier = Fingerprint.from_meta(checkpoint.meta)
        if earlier:
            has_split = earlier.val_digest == self.fingerprint.val_digest
        else:
            has_split = self.corpus.held_out_digest in (checkpoint.held_out or ())
        keeps_choices = _kept_choices(cfg, checkpoint.meta) == self.choices
        return keeps_choices and (has_split or not self.corpus.held_out)

    def describe_changes(self, earlier: Fingerprint) -> list[str]:
        """Return a line for each kind of change since `earlier`."""
        lines = []
        for split in ("train", "val"):
            changed, removed = earlier.changes_to(self.fingerprint, split)
            for kind, indices in changed.items():
                if len(indices):
                    samples = self.corpus and self.corpus.splits[split]
                    example = f", such as {samples[int(indices[0])].path}" if samples else ""
                    lines.append(printable(f"{len(indices):,} {split} image(s) {kind}{example}"))
            lines += [f"{removed:,} {split} image(s) removed"] * bool(removed)
        return lines

    def bind(self, settings: Any) -> Any:
        """Copy a loader's, dataset's or evaluator's settings, to be built without reading again."""
        bound = deepcopy(settings)
        for entry in entries_in(bound):
            if "source" in entry and str(entry.get("type")).startswith("shiftvit_mm."):
                entry["corpus"] = self.corpus
        return bound


def prepare_data(
    cfg: Config,
    spec: DataSpec,
    folder: StrPath | None,
    *,
    training: bool,
    checkpoint: Checkpoint | None = None,
    needs_images: bool = True,
) -> PreparedData:
    """Check a dataset, and edit `cfg` to use it.

    Args:
        cfg: A config that is still being resolved.
        spec: That of the config's task.
        folder: The dataset's folder. None takes the data that the config names.
        training: Whether to read the training split too.
        checkpoint: Trained weights. The labels follow its class order, images are read as it
            read them, and those that it was trained on are not scored.
        needs_images: False for scoring a results file, which needs only the labels.
    """
    classes = checkpoint.classes if checkpoint else None
    trained_on = Fingerprint.from_meta(checkpoint.meta) if checkpoint else None
    # Format 1 records only a digest of the names that it held out.
    held_out = checkpoint.held_out if checkpoint and not trained_on else None
    names = [name for name in ("train", "val", "test") if cfg.get(f"{name}_dataloader")]
    if (needed := "train" if training else "test") not in names:
        raise UserError(f"The config has no {needed}_dataloader. Add one.")
    notes: list[str] = []
    if folder is not None:
        source = find_source(Path(folder), spec.task, notes, val_only=not training)
    elif own := own_source(cfg, spec, names, training):
        source, names = own
    else:
        loaders = [name for name in names if (name != "test") == training]
        _choose_unchecked(cfg, checkpoint)
        datasets = build_as_configured(cfg, spec.task, loaders, classes)
        return _as_configured(cfg, spec.task, datasets, trained_on)
    source = replace(source, trained_on=trained_on, splits_by_name=bool(held_out))
    corpus = read_corpus(source)
    if needs_images and not corpus.has_images:
        raise UserError(
            f"{source.root} has annotations but no images. {expected_layouts(spec.task)}"
        )
    if held_out and not source.train:
        source, corpus = _without_trained_images(source, corpus, held_out)
    if checkpoint and not (training or trained_on) and corpus.held_out:
        notes += _doubts_on_held_out(source, corpus, held_out or ())

    for name in names:  # Loaders may share one dataset entry, which each must edit for itself.
        cfg[f"{name}_dataloader"] = deepcopy(cfg[f"{name}_dataloader"])
    holders = {name: dataset_parent(cfg[f"{name}_dataloader"]) for name in names}
    old = [holder["dataset"] for holder in holders.values()]
    classes = _model_classes(corpus, old, classes, is_own=folder is None)
    if checkpoint:
        choices = _kept_choices(cfg, checkpoint.meta)
        if training and choices.tile != Choices.from_meta(checkpoint.meta).tile:
            how = "without" if choices.tile else "in"
            raise UserError(f"The checkpoint was trained {how} tiles. Keep to that, or train anew.")
    elif not needs_images:
        choices = Choices()
    else:
        choices = _new_choices(cfg, spec, corpus, classes, _saved_choices(old, source))
    if choices.tile:
        require_tiles(spec.dataset.tiles)
    if needs_images:
        check_fit(choices, corpus)
    notes += choices.describe(corpus, classes)
    for name, holder in holders.items():
        holder["dataset"] = dict(
            type=f"shiftvit_mm.{spec.dataset.__name__}",
            **_split_settings(source, name),
            **({} if classes == corpus.classes else dict(classes=classes)),
            **_kept_settings(holder["dataset"], corpus, is_own=folder is None),
        )
    entries = {name: holder["dataset"] for name, holder in holders.items()}
    notes += spec.fit_config(cfg, corpus, entries)
    _apply_choices(cfg, choices, corpus)
    notes += set_num_classes(cfg, len(classes))
    add_imports(cfg, *spec.imports)
    for name in spec.imports:
        import_module(name)

    report, val = make_report(spec, source, corpus, notes), corpus.splits["val"]
    shown = range(0, len(val), max(1, len(val) // _SAMPLE_IMAGES))[:_SAMPLE_IMAGES]
    return PreparedData(
        classes=classes,
        summary="\n".join(summary_lines(report)),
        report=report,
        sample_images=[Path(val[index].path) for index in shown],
        corpus=corpus,
        choices=choices,
        fingerprint=corpus.fingerprint,
    )


def _new_choices(
    cfg: Config, spec: DataSpec, corpus: Corpus, classes: list[str], saved: Choices | None
) -> Choices:
    asked, of_task = asked_for(cfg), spec.dataset.task_choices(corpus)
    choices = replace(saved, **asked) if saved else decide(corpus, classes, of_task | asked)
    sized = Config(dict(model={}, test_dataloader=scored_loader(cfg)))
    if choices.image_size:  # Tiles depend on it, so even a saved config decides them anew.
        set_image_size(sized, choices.image_size)
    tiles = decide_tiles(spec.dataset.tiles, corpus, sized, asked.get("tile"))
    if saved and saved.tile:
        tiles = of_task | tiles
    return replace(choices, **{"tile": False, "training_scale": 1.0, **tiles})


def _kept_choices(cfg: Config, meta: dict[str, Any]) -> Choices:
    """A trained model's choices. The user may still change mirroring, crop, size and tiles."""
    choices, asked = Choices.from_meta(meta), asked_for(cfg)
    if asked.get("bands", choices.bands) != choices.bands:
        own = f"--bands {' '.join(map(str, choices.bands))}" if choices.bands else "no --bands"
        raise UserError(f"The checkpoint was trained with {own}. Keep to that, or train anew.")
    return replace(choices, **asked)


def _saved_choices(datasets: list[dict[str, Any]], source: Source) -> Choices | None:
    """Those in a run's saved config, which hold for its own data."""
    for dataset in datasets:
        has_decisions = set(dataset.get("choices") or ()) - {"training_scale"}
        if has_decisions and dataset["source"]["root"] == source.root:
            return Choices.from_dict(dataset["choices"])
    return None


def _apply_choices(cfg: Config, choices: Choices, corpus: Corpus) -> None:
    # A small shift is part of the recipe for square images, which it was never meant to crop.
    is_square = all((s.sizes[:, 0] == s.sizes[:, 1]).all() for s in corpus.splits.values())
    choices.apply(cfg, keep_shifts=is_square)
    apply_to_switched_pipelines(choices, cfg, keep_shifts=is_square)
    for entry in entries_in([cfg.get(f"{name}_dataloader") for name in ("train", "val", "test")]):
        if "source" in entry:
            entry.pop("choices", None)
            if stated := choices.to_dict():
                entry["choices"] = stated
            if choices.tile and not entry.get("test_mode"):
                entry["tile_side"] = crop_side(scored_loader(cfg), choices.training_scale)


def _choose_unchecked(cfg: Config, checkpoint: Checkpoint | None) -> None:
    choices = _kept_choices(cfg, checkpoint.meta) if checkpoint else Choices(**asked_for(cfg))
    if choices.tile:
        raise UserError("The config's own dataset class cannot work in tiles. Pass --data DIR.")
    if choices.bands or choices.intensity_range:
        raise UserError(
            "The config's own dataset class reads 8-bit colour only, and this model needs chosen "
            "bands or an intensity range. Pass --data DIR."
        )
    choices.apply(cfg)


def _doubts_on_held_out(source: Source, corpus: Corpus, held_out: Sequence[str]) -> list[str]:
    """For a checkpoint that has no fingerprint of its data."""
    if corpus.held_out_digest in held_out:
        return []
    if source.digest in held_out:
        raise UserError(
            f"The images in {source.root} have changed since the checkpoint was trained, so the "
            "part held out now may include trained ones. Score a folder called val, with new "
            "images or those under `held_out` in the run's data.json."
        )
    return ["The checkpoint may have been trained on these images: the score is then too high."]


def _without_trained_images(
    source: Source, corpus: Corpus, held_out: Sequence[str]
) -> tuple[Source, Corpus]:
    """Score only the held-out part of a lone validation split that the model was trained on."""
    shared = replace(source, train=source.val, val=None, val_only=True)
    with suppress(UserError):  # Too few images to hold any out: no model was trained here.
        if (split := read_corpus(shared)).held_out_digest in held_out:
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


def _as_configured(
    cfg: Config, task: str, datasets: dict[str, Any], trained_on: Fingerprint | None
) -> PreparedData:
    last = list(datasets.values())[-1]
    classes = list(last.metainfo.get("classes") or [])
    if classes:
        set_num_classes(cfg, len(classes))
    paths = (last.get_data_info(i).get("img_path") for i in range(min(len(last), _SAMPLE_IMAGES)))
    images = {name: len(dataset) for name, dataset in datasets.items()}
    fingerprint = Fingerprint(val=records_of_dataset(last))
    if "train" in datasets:
        fingerprint = replace(fingerprint, train=records_of_dataset(datasets["train"]))
    summary = "Data: the config's dataset has settings of its own, and is used unchecked."
    if seen := (trained_on or fingerprint).was_trained_on(fingerprint.val["image"]).sum():
        summary += f"\n  Noted in val: {seen:,} x {TRAINED_AND_SCORED}"
    return PreparedData(
        classes=classes,
        summary=summary,
        fingerprint=fingerprint,
        report=dict(task=task, classes=classes, images=images),
        sample_images=[Path(path) for path in paths if path],
    )
