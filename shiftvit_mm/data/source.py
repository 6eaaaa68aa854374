"""Where a dataset lies on disk, as plain data that a config can hold."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..errors import UserError
from .listing import is_litter, is_our_output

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


@dataclass(frozen=True)
class Location:
    """One split. `labels` is a COCO file, a mask folder or a label list; `listing` picks images."""

    images: str
    labels: str = ""
    listing: str = ""


@dataclass(frozen=True)
class Source:
    """A dataset in a registered `format`.

    Without `val`, a part of `train` is held out. `val_only` spares reading `train`.
    """

    format: str
    root: str
    train: Location | None
    val: Location | None
    val_only: bool = False

    @property
    def locations(self) -> dict[str, Location]:
        pairs = {"train": self.train, "val": self.val}
        return {split: location for split, location in pairs.items() if location}

    @property
    def needed(self) -> dict[str, Location]:
        return {"val": self.val} if self.val and self.val_only else self.locations

    @property
    def digest(self) -> str:
        """Tells one folder from another in a checkpoint, without naming it."""
        return hashlib.sha256(os.fsencode(os.path.realpath(self.root))).hexdigest()[:16]

    def to_config(self) -> dict[str, Any]:
        return asdict(self)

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
        return cls(format, str(root), train, val, val_only)


def split_in(path: str) -> str:
    """Return the split that a relative path mentions last, as 'instances_val2017.json' does."""
    words = re.findall("[a-z]+", path.lower())
    return next((_SPLIT_OF_WORD[word] for word in words[::-1] if word in _SPLIT_OF_WORD), UNSPLIT)


def split_named(name: str) -> str:
    """Return the split that a folder is named after, as 'Training' and 'val2017' are."""
    return _SPLIT_OF_WORD.get(name.lower().rstrip("0123456789_-"), UNSPLIT)


def by_split(paths: list[Path]) -> dict[str, Path]:
    """Pick out the files or folders that are named after a split."""
    found: dict[str, Path] = {}
    for path in paths:
        if (split := split_named(path.stem)) and found.setdefault(split, path) != path:
            raise UserError(
                f"Both {found[split]} and {path} could be the {split} split. Move or rename one."
            )
    return found


def subfolders(folder: Path) -> list[Path]:
    try:
        names = [entry.name for entry in os.scandir(folder) if entry.is_dir()]
    except OSError as error:
        raise UserError(f"The folder {folder} cannot be read: {error.strerror}.") from error
    return [
        folder / name
        for name in sorted(names)
        if not (is_litter(name) or is_our_output(folder / name))
    ]
