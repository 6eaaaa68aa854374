"""Where a dataset lies on disk, as plain data that a config can hold."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import UserError
from .fingerprint import Fingerprint
from .listing import folder_names
from .plain_pickle import storable
from .probes import is_folder

UNSPLIT = ""
_SPLIT_OF_WORD = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
# These name a split only where no other file or folder has one of the words above.
_SPLIT_OF_RARE_WORD = {
    "trainval": "train",
    **dict.fromkeys(("eval", "evaluation", "dev", "holdout", "validate"), "val"),
}
_FILLER = "(?:sets?|data|dataset|split|images?|imgs?|files|folder|dir|seg|obj)*"
_SPLIT_NAME = re.compile(f"{_FILLER}({'|'.join([*_SPLIT_OF_WORD, *_SPLIT_OF_RARE_WORD])}){_FILLER}")


@storable
@dataclass(frozen=True)
class Location:
    """One split.

    Args:
        images: The folder of its images.
        labels: A COCO file, a mask folder or a label list.
        listing: A file that picks some of the images.
        split: Which split to pick, where the folder holds several and the format tells them apart.
    """

    images: str
    labels: str = ""
    listing: str = ""
    split: str = ""

    def to_config(self) -> dict[str, str]:
        return {key: value for key, value in asdict(self).items() if value or key != "split"}


@storable
@dataclass(frozen=True)
class Source:
    """A dataset in a registered `format`.

    Without `val`, a part of `train` is held out. `val_only` spares reading `train`.
    `is_whole_folder` says that all of `root` was given as the data, so that its unused files are
    counted. `trained_on` is the data of a checkpoint that is tested or resumed, and
    `splits_by_name` repeats the split of one in format 1. A config keeps none of these three.
    """

    format: str
    root: str
    train: Location | None
    val: Location | None
    val_only: bool = False
    is_whole_folder: bool = field(default=False, compare=False)
    trained_on: Fingerprint | None = field(default=None, compare=False)
    splits_by_name: bool = field(default=False, compare=False)

    @property
    def locations(self) -> dict[str, Location]:
        """Every split, from which to take the classes. An `UNSPLIT` one arrives as "train"."""
        pairs = {"train": self.train, "val": self.val}
        return {split: location for split, location in pairs.items() if location}

    @property
    def needed(self) -> dict[str, Location]:
        """The splits whose samples must be read."""
        return {"val": self.val} if self.val and self.val_only else self.locations

    @property
    def digest(self) -> str:
        """Tells one folder from another in a checkpoint, without naming it."""
        return hashlib.sha256(os.fsencode(os.path.realpath(self.root))).hexdigest()[:16]

    @property
    def identity(self) -> tuple[Any, ...]:
        """All that reading it depends on, but for the files."""
        trained_on = self.trained_on and self.trained_on.exact_digest
        return replace(self, trained_on=None), trained_on, self.digest

    def to_config(self) -> dict[str, Any]:
        train, val = (where and where.to_config() for where in (self.train, self.val))
        return dict(
            format=self.format, root=self.root, train=train, val=val, val_only=self.val_only
        )

    @classmethod
    def from_config(cls, entry: Mapping[str, Any], default_format: str) -> "Source":
        train, val = (Location(**entry[s]) if entry[s] else None for s in ("train", "val"))
        return cls(
            entry.get("format", default_format), entry["root"], train, val, entry["val_only"]
        )

    @classmethod
    def from_splits(
        cls, format: str, root: Path, found: Mapping[str, Location], *, val_only: bool
    ) -> "Source":
        train, val = found.get("train") or found.get(UNSPLIT), found.get("val") or found.get("test")
        if not train and not val_only:
            train, val = val, found.get("test") if "val" in found else None
        return cls(format, str(root), train, val, val_only, is_whole_folder=True)


def split_in(path: str) -> str:
    """Return the split that a relative path mentions last, as 'instances_val2017.json' does."""
    words = _words(path)[::-1]
    usual = (_SPLIT_OF_WORD[word] for word in words if word in _SPLIT_OF_WORD)
    return next(usual, UNSPLIT) or next(filter(None, map(split_named, words)), UNSPLIT)


def split_named(name: str) -> str:
    """Return the split that a folder is named after, as 'val2017' and 'training_set' are."""
    match = _SPLIT_NAME.fullmatch(re.sub(r"[\d\s_.-]+", "", name.lower()))
    return (_SPLIT_OF_WORD | _SPLIT_OF_RARE_WORD)[match[1]] if match else UNSPLIT


def plainest(paths: list[Path]) -> list[Path]:
    """Of several names for one split, keep `val` before `val_set`, and that before `eval`."""

    def rank(path: Path) -> tuple[bool, bool]:
        words = _words(path.stem)
        is_rare = any(word in _SPLIT_OF_RARE_WORD for word in words)
        return is_rare, is_folder(path) and "".join(words) not in _SPLIT_OF_WORD

    best = min(map(rank, paths))
    return [path for path in paths if rank(path) == best]


def by_split(paths: list[Path], split_of: Callable[[str], str] = split_named) -> dict[str, Path]:
    """Pick out the files or folders that are named after a split."""
    named = defaultdict(list)
    for path in paths:
        if split := split_of(path.stem):
            named[split].append(path)
    found = {}
    for split, candidates in named.items():
        found[split], *others = plainest(candidates)
        if others:
            raise UserError(
                f"Both {found[split]} and {others[0]} could be the {split} split. Move or rename "
                "one."
            )
    return found


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def subfolders(folder: Path) -> list[Path]:
    return [folder / name for name in folder_names(folder)]
