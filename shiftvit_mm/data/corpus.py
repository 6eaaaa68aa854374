"""The one normal form of a dataset, which its loader, its metric and its report share."""

import hashlib
import os
import pickle
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError
from . import plain_pickle
from .checks import find_damaged
from .findings import Finding, Findings
from .fingerprint import RECORD, Fingerprint, content_keys, label_key, name_key
from .holdout import hold_out, near_copy_groups, photo_key
from .images import Header
from .plain_pickle import storable
from .source import Source

TRAINED = "images that are trained on, or identical to one that is"
TRAINED_AND_SCORED = "images that are trained on too, which flatters the score"
# A validation split up to this size is decoded in the check, which takes a few CPU seconds.
_MOST_PIXELS_DECODED = 250_000_000


class Sample(NamedTuple):
    """A checked image, with the size at which it is read.

    `labels` has the image's class, the class of each object, or each class in the mask. `target`
    is the list of objects or the mask's path, as plain data.
    """

    path: str
    width: int
    height: int
    upright: bool
    labels: tuple[int, ...]
    target: Any = None
    image_id: int | str = 0


@storable
class Split:
    """Samples packed into one buffer, which loader workers share instead of copying."""

    def __init__(self, samples: Sequence[Sample], special_headers: Mapping[str, Header]) -> None:
        records = [pickle.dumps(tuple(sample)) for sample in samples]
        self._offsets = np.cumsum([0, *map(len, records)])
        self._buffer = b"".join(records)
        self.sizes = np.array([(s.width, s.height) for s in samples], np.int32).reshape(-1, 2)
        self.is_empty = np.array([not sample.labels for sample in samples], bool)
        self.label_counts = Counter(label for sample in samples for label in sample.labels)
        self.most_labels = max((len(sample.labels) for sample in samples), default=0)
        self.is_plain = np.array([sample.path not in special_headers for sample in samples], bool)
        self.special_headers = {
            s.path: special_headers[s.path] for s in samples if s.path in special_headers
        }

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> Sample:
        start, end = self._offsets[index : index + 2]
        return Sample(*plain_pickle.loads(self._buffer[start:end]))

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))


class Part(NamedTuple):
    """What a reader made of one location."""

    samples: list[Sample]
    findings: Findings


@storable
@dataclass(kw_only=True)
class Corpus:
    """`standard` names the public dataset that this is a part of. Unless `named`, classes are
    known by number alone. `held_out` has the files that were split off for validation."""

    layout: str
    classes: list[str]
    standard: str | None = None
    named: bool = True
    has_images: bool = True
    palette: list[list[int]] | None = None
    splits: dict[str, Split] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    held_out: list[str] = field(default_factory=list)
    fingerprint: Fingerprint = field(default=Fingerprint(), compare=False, repr=False)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Corpus":
        return self  # mmengine copies the settings that hand it to a dataset or a metric.

    @property
    def used_labels(self) -> list[int]:
        return sorted({label for split in self.splits.values() for label in split.label_counts})

    @property
    def held_out_digest(self) -> str:
        """How a checkpoint of format 1 identifies its held-out part."""
        return hashlib.sha256(b"".join(sorted(map(photo_key, self.held_out)))).hexdigest()[:16]

    def fill(self, source: Source, parts: dict[str, Part], *, stratify: bool = False) -> None:
        for split, (samples, findings) in parts.items():
            if not samples:
                reasons = "".join(f"\n  {finding}" for finding in findings.all())
                location = source.locations[split]
                raise UserError(
                    f"There is no usable labelled image in {location.images}. Check that the "
                    f"images and {location.labels or 'their folders'} belong together.{reasons}"
                )
        splits = {split: part.samples for split, part in parts.items()}
        samples = [sample for some in splits.values() for sample in some]
        masks = [sample.target for sample in samples if isinstance(sample.target, str)]
        keys = content_keys(s.path for s in samples) | content_keys(masks)
        val_findings = (parts.get("val") or parts["train"]).findings
        if not source.val:
            splits = self._hold_out(samples, keys, source, stratify)
        _refuse_other_labels(splits.get("train", []), splits["val"])
        splits["val"] = self._without_trained(splits, keys, source, val_findings)
        if self.has_images:
            splits["val"] = _without_damaged(splits["val"], val_findings)
        if not source.val and "train" in splits:
            self.held_out = [_name(sample, source.root) for sample in splits["val"]]
        train, val = (_records(splits.get(s, []), keys, source.root) for s in ("train", "val"))
        self.fingerprint = Fingerprint(train, val, bool(self.held_out), source.digest)
        headers = {p: h for _, found in parts.values() for p, h in found.special_headers.items()}
        self.splits = {split: Split(samples, headers) for split, samples in splits.items()}
        self._refuse_misspelt_classes(source)
        self.findings = [finding for part in parts.values() for finding in part.findings.all()]

    def _hold_out(
        self, samples: list[Sample], keys: Mapping[str, int], source: Source, stratify: bool
    ) -> dict[str, list[Sample]]:
        contents = np.array([keys[sample.path] for sample in samples], np.uint64)
        if (
            source.val_only
            and source.trained_on
            and source.trained_on.was_trained_on(contents).all()
        ):
            return {"val": samples}
        is_held = _choose_held_out(samples, keys, source, stratify)
        if all(is_held) or not any(is_held):
            raise UserError(
                f"{source.root} has one split, with too few different images (of each class) to "
                "hold some out. Add images, or a second split called val."
            )
        train = [sample for sample, held in zip(samples, is_held, strict=True) if not held]
        return {"train": train, "val": list(compress(samples, is_held))}

    def _without_trained(
        self,
        splits: dict[str, list[Sample]],
        keys: Mapping[str, int],
        source: Source,
        findings: Findings,
    ) -> list[Sample]:
        """Leave trained images out, unless no others remain or the split is a public benchmark."""
        if source.val_only and source.trained_on:
            trained = set(source.trained_on.train["image"].tolist())
        else:
            trained = {keys[sample.path] for sample in splits.get("train", [])}
        unseen = [sample for sample in splits["val"] if keys[sample.path] not in trained]
        stay = not unseen or source.splits_by_name or bool(self.standard and source.val)
        for sample in splits["val"]:
            if keys[sample.path] in trained:
                findings.add(
                    *("noted", TRAINED_AND_SCORED) if stay else ("dropped", TRAINED), sample.path
                )
        return splits["val"] if stay else unseen

    def _refuse_misspelt_classes(self, source: Source) -> None:
        if "train" not in self.splits or self.held_out:
            return
        train, val = (self.splits[split].label_counts.keys() for split in ("train", "val"))
        unscored = {self.classes[label].casefold(): self.classes[label] for label in train - val}
        for name in (self.classes[label] for label in val - train):
            if (twin := unscored.get(name.casefold(), name)) != name:
                raise UserError(
                    f"{source.root} has {twin!r} for training and {name!r} for validation. Spell "
                    "the class alike in both."
                )


def _without_damaged(samples: list[Sample], findings: Findings) -> list[Sample]:
    """Training can pass over a damaged image, but a score needs to know its images beforehand."""
    if sum(sample.width * sample.height for sample in samples) > _MOST_PIXELS_DECODED:
        return samples
    damaged = find_damaged([sample.path for sample in samples], findings)
    if len(damaged) == len(samples):
        raise UserError(f"Every validation image is damaged, such as {min(damaged)}. Replace them.")
    return [sample for sample in samples if sample.path not in damaged]


def _refuse_other_labels(train: list[Sample], val: list[Sample]) -> None:
    trained = {sample.path: sample for sample in train}
    for sample in val:
        twin = trained.get(sample.path, sample)
        if (twin.labels, twin.target) != (sample.labels, sample.target):
            raise UserError(
                f"{sample.path} is labelled one way for training and another for validation. "
                "Check that each split's images are in place."
            )


def _records(samples: list[Sample], keys: Mapping[str, int], root: str) -> np.ndarray:
    def labels(sample: Sample) -> int:
        if sample.target is None:
            return sample.labels[0]
        is_mask = isinstance(sample.target, str)
        return label_key((sample.labels, keys[sample.target] if is_mask else sample.target))

    rows = [(keys[s.path], labels(s), name_key(_name(s, root))) for s in samples]
    return np.array(rows, RECORD)


def _name(sample: Sample, root: str) -> str:
    """The path from the root, with forward slashes on any system."""
    is_inside = sample.path.startswith(root + os.sep) and "/." not in sample.path
    name = sample.path[len(root) + 1 :] if is_inside else os.path.relpath(sample.path, root)
    return name.replace(os.sep, "/")


def _choose_held_out(
    samples: list[Sample], keys: Mapping[str, int], source: Source, stratify: bool
) -> list[bool]:
    names, contents = [_name(s, source.root) for s in samples], [keys[s.path] for s in samples]
    if (earlier := source.trained_on) and earlier.is_own_split:
        images = np.array(contents, np.uint64)
        is_held = np.isin(images, earlier.val["image"])
        if is_held.any():  # A run keeps its list, and an image that was edited stays on it.
            is_named = np.isin([name_key(name) for name in names], earlier.val["name"])
            return (is_held | (is_named & ~earlier.was_trained_on(images))).tolist()
    strata = [sample.labels if stratify else bool(sample.labels) for sample in samples]
    groups: list[Any] = [photo_key(name) for name in names]
    if not source.splits_by_name:
        pixels = sum(sample.width * sample.height for sample in samples)
        groups = near_copy_groups(names, [s.path for s in samples], contents, strata, pixels)
    return hold_out(names, groups, strata)
