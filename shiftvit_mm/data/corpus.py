"""The one normal form of a dataset, which its loader, its metric and its report share."""

import hashlib
import os
import pickle
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError
from .checks import find_damaged
from .findings import Finding, Findings
from .images import Header
from .source import Source
from .text import clean_name

HELD_OUT_SHARE = 0.2
# A validation split up to this size is decoded in the check, which takes a few CPU seconds.
_MOST_PIXELS_DECODED = 250_000_000


class Sample(NamedTuple):
    """A checked image, with the size at which it is read.

    `labels` has the image's class, the class of each object, or each class in the mask. `target`
    is the list of objects or the mask's path.
    """

    path: str
    width: int
    height: int
    upright: bool
    labels: tuple[int, ...]
    target: Any = None
    image_id: int | str = 0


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
        return Sample(*pickle.loads(self._buffer[start:end]))

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))


class Part(NamedTuple):
    """What a reader made of one location."""

    samples: list[Sample]
    findings: Findings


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

    def __deepcopy__(self, memo: dict[int, Any]) -> "Corpus":
        return self  # mmengine copies the settings that hand it to a dataset or a metric.

    @property
    def used_labels(self) -> list[int]:
        return sorted({label for split in self.splits.values() for label in split.label_counts})

    @property
    def held_out_digest(self) -> str:
        """Identifies the held-out part, wherever the folder lies."""
        return hashlib.sha256(b"".join(sorted(map(_photo_key, self.held_out)))).hexdigest()[:16]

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
        if not source.val:
            splits["train"], splits["val"] = _hold_out(splits["train"], source.root, stratify)
            self.held_out = [os.path.relpath(sample.path, source.root) for sample in splits["val"]]
        elif "train" in splits:
            _check_overlap(splits["train"], parts["val"])
        if self.has_images:
            splits["val"] = _without_damaged(splits["val"], parts.get("val") or parts["train"])
        headers = {p: h for _, found in parts.values() for p, h in found.special_headers.items()}
        self.splits = {split: Split(samples, headers) for split, samples in splits.items()}
        self._refuse_misspelt_classes(source)
        self.findings = [finding for part in parts.values() for finding in part.findings.all()]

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


def _without_damaged(samples: list[Sample], part: Part) -> list[Sample]:
    """Training can pass over a damaged image, but a score needs to know its images beforehand."""
    if sum(sample.width * sample.height for sample in samples) > _MOST_PIXELS_DECODED:
        return samples
    damaged = find_damaged([sample.path for sample in samples], part.findings)
    if len(damaged) == len(samples):
        raise UserError(f"Every validation image is damaged, such as {min(damaged)}. Replace them.")
    return [sample for sample in samples if sample.path not in damaged]


def _check_overlap(train: list[Sample], val: Part) -> None:
    trained = {sample.path: sample for sample in train}
    for sample in val.samples:
        if twin := trained.get(sample.path):
            if (twin.labels, twin.target) != (sample.labels, sample.target):
                raise UserError(
                    f"{sample.path} is labelled one way for training and another for validation. "
                    "Check that each split's images are in place."
                )
            reason = "images that are trained on too, which flatters the score"
            val.findings.add("noted", reason, sample.path)


def _hold_out(samples: list[Sample], root: str, stratify: bool) -> tuple[list[Sample], ...]:
    """Split by a hash of the file names, which no order, numbering or machine changes."""
    strata: dict[object, set[bytes]] = defaultdict(set)
    keys = [_photo_key(os.path.relpath(sample.path, root)) for sample in samples]
    for sample, key in zip(samples, keys, strict=True):
        strata[sample.labels if stratify else bool(sample.labels)].add(key)
    held: set[bytes] = set()
    for stratum in strata.values():
        if len(stratum) > 1:
            held.update(sorted(stratum)[: max(1, round(len(stratum) * HELD_OUT_SHARE))])
    train = [sample for sample, key in zip(samples, keys, strict=True) if key not in held]
    val = [sample for sample, key in zip(samples, keys, strict=True) if key in held]
    if not train or not val:
        raise UserError(
            f"{root} has one split, with too few images (of each class) to hold some out. "
            "Add images, or a second split called val."
        )
    return train, val


def _photo_key(path: str) -> bytes:
    # Roboflow names the augmented copies of a photo `<photo>.rf.<hash>`: they stay on one side.
    return hashlib.sha256(clean_name(path.partition(".rf.")[0]).encode()).digest()
