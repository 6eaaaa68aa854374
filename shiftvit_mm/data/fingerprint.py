"""Know a dataset by its content: which images it has, with which labels, in which split."""

import base64
import hashlib
import io
import os
import pickle
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..errors import UserError
from .parallel import map_files
from .plain_pickle import storable
from .probes import repeatable

# One for each image: keys of its content, its labels and its name.
RECORD = np.dtype([("image", "<u8"), ("labels", "<u4"), ("name", "<u4")])
_SPLITS = ("train", "val")
_JPEG_END_BYTES = 8192
# With fewer images in common, a dataset is another one, and no edited form of the first.
_LEAST_SHARED = 0.5


@repeatable
def content_key(path: str) -> int:
    """Hash a file. A JPEG's length and ends suffice, since any edit encodes its pixels anew."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123  (a Path costs as much as this)
            head, size = file.read(_JPEG_END_BYTES), os.fstat(file.fileno()).st_size
            if head.startswith(b"\xff\xd8") and size > 8 * _JPEG_END_BYTES:
                file.seek(-_JPEG_END_BYTES, os.SEEK_END)
            digest = hashlib.sha256(head + size.to_bytes(8))
            while block := file.read(2**20):
                digest.update(block)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from error
    return int.from_bytes(digest.digest()[:8])


def content_keys(paths: Iterable[str]) -> dict[str, int]:
    """A file that cannot be read has only its name to go by."""
    unique = list(dict.fromkeys(paths))
    keys = zip(unique, map_files(content_key, unique), strict=True)
    return {path: key if isinstance(key, int) else name_key(path) for path, key in keys}


def name_key(name: str) -> int:
    return zlib.crc32(os.fsencode(name))


def label_key(labels: Any) -> int:
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, protocol=4)
    pickler.fast = True  # Otherwise the bytes depend on which equal objects are the same one.
    pickler.dump(labels)
    return zlib.crc32(buffer.getbuffer())


def _no_records() -> np.ndarray:
    return np.empty(0, RECORD)


@storable
@dataclass(frozen=True, eq=False)
class Fingerprint:
    """A dataset's content, wherever it lies.

    Args:
        train: A `RECORD` for each training image.
        val: One for each validation image.
        is_own_split: Whether we held `val` out of one split.
        folder: A digest of the dataset's path, which tells an edited dataset from another one.
    """

    train: np.ndarray = field(default_factory=_no_records)
    val: np.ndarray = field(default_factory=_no_records)
    is_own_split: bool = False
    folder: str = ""

    @cached_property
    def digest(self) -> str:
        """The same for the same images and labels in the user's same splits."""
        parts = (
            [np.concatenate([self.train, self.val])]
            if self.is_own_split
            else [self.train, self.val]
        )
        return "".join(map(_digest, parts))

    @property
    def val_digest(self) -> str:
        """Scores can be compared where this is the same."""
        return _digest(self.val)

    @property
    def exact_digest(self) -> str:
        """Unlike `digest`, it tells every difference."""
        parts = [hashlib.sha256(getattr(self, split).tobytes()).hexdigest() for split in _SPLITS]
        return f"{parts} {self.is_own_split} {self.folder}"

    def to_meta(self) -> dict[str, Any]:
        records = {s: base64.b64encode(getattr(self, s).tobytes()).decode() for s in _SPLITS}
        return dict(
            digest=self.digest,
            val=self.val_digest,
            folder=self.folder,
            is_own_split=self.is_own_split,
            records=records,
        )

    @classmethod
    def from_meta(cls, meta: Mapping[str, Any]) -> Self | None:
        """Read a checkpoint's `meta`. One of format 1, or another program's, has none."""
        if "format_version" not in meta or (stored := meta.get("data")) is None:
            return None
        try:
            train, val = (
                np.frombuffer(base64.b64decode(stored["records"][s]), RECORD) for s in _SPLITS
            )
            return cls(train, val, bool(stored["is_own_split"]), str(stored["folder"]))
        except (LookupError, TypeError, ValueError) as error:
            raise UserError("The checkpoint's record of its data is damaged.") from error

    def was_trained_on(self, images: np.ndarray) -> np.ndarray:
        return np.isin(images, self.train["image"])

    def why_not_continued_by(self, new: "Fingerprint", keeps_split: bool = False) -> str | None:
        """Say why a run on this data cannot go on with `new`, unless that is an edited form of it.

        With `keeps_split`, a split of our own does not count: the run's would replace it.
        """
        old_images, new_images = (np.concatenate([f.train, f.val])["image"] for f in (self, new))
        shared = np.isin(new_images, old_images).sum()
        if shared < _LEAST_SHARED * min(len(old_images), len(new_images)):
            return f"only {shared:,} of these {len(new_images):,} images are the run's"
        seen = self.was_trained_on(new.val["image"]) & ~np.isin(new.val["image"], self.val["image"])
        if seen.any() and not (keeps_split and self.is_own_split and new.is_own_split):
            return f"it was trained on {seen.sum():,} of these validation images"
        return None

    def changes_to(self, new: "Fingerprint", split: str) -> tuple[dict[str, np.ndarray], int]:
        """Return the indices in `new`'s split by their kind of change, and how many are gone."""
        before, after = getattr(self, split), getattr(new, split)
        is_known = np.isin(after["image"], before["image"])
        is_edited = ~is_known & np.isin(after["name"], before["name"])
        is_same = np.isin(_with_labels(after), _with_labels(before))
        kinds = {
            "added": ~is_known & ~is_edited,
            "edited": is_edited,
            "relabelled": is_known & ~is_same,
        }
        remains = np.isin(before["image"], after["image"]) | np.isin(before["name"], after["name"])
        return {kind: np.flatnonzero(found) for kind, found in kinds.items()}, int((~remains).sum())


def _with_labels(records: np.ndarray) -> np.ndarray:
    return records["image"] ^ records["labels"]


def _digest(records: np.ndarray) -> str:
    return hashlib.sha256(np.sort(_with_labels(records)).tobytes()).hexdigest()[:16]


def records_of_dataset(dataset: Any) -> np.ndarray:
    """The records of a library's own dataset class, from its list of files and labels."""
    while hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    infos = [dataset.get_data_info(index) for index in range(len(dataset))]
    paths = (info.get(key) for info in infos for key in ("img_path", "seg_map_path"))
    keys = content_keys(path for path in paths if isinstance(path, str))
    records = []
    for info in infos:
        path, mask = str(info.get("img_path")), str(info.get("seg_map_path"))
        labels = label_key([info.get("instances"), info.get("gt_label"), keys.get(mask)])
        image = keys[path] if path in keys else label_key(info.get("img")) << 32 | labels
        records.append((image, labels, name_key(os.path.basename(path))))  # noqa: PTH119
    return np.array(records, RECORD)
