"""The class lists of the public datasets, which any part of one keeps.

They come from the task libraries, which are imported only when a dataset looks like theirs.
"""

import re
from collections.abc import Collection, Iterable
from importlib import import_module
from importlib.resources import files
from typing import Any

_UNUSED_COCO_IDS = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}
COCO_IDS = [number for number in range(1, 91) if number not in _UNUSED_COCO_IDS]
_FILE_NAMES = {
    "COCO": r"(COCO_\w+_)?\d{12}\.jpg",
    "ADE20K": r"ADE_(train|val)_\d{8}\.\w+",
    "VOC": r"20(0[7-9]|1[0-2])_\d{6}\.jpg",
    "ImageNet": r"(ILSVRC2012_val_\d{8}|n\d{8}(_.*)?)\.\w+",
}
_DATASET_CLASSES = {
    "COCO": ("mmdet", "CocoDataset"),
    "ADE20K": ("mmseg", "ADE20KDataset"),
    "VOC": ("mmseg", "PascalVOCDataset"),
    "Cityscapes": ("mmseg", "CityscapesDataset"),
    "ImageNet": ("mmpretrain", "ImageNet"),
}


def has_file_names_of(standard: str, paths: Iterable[str]) -> bool:
    pattern = re.compile(_FILE_NAMES[standard])
    return all(pattern.fullmatch(path.replace("\\", "/").rpartition("/")[2]) for path in paths)


def is_public_numbering(used: Collection[int], count: int) -> bool:
    """Tell a part of `count` public labels from a user's own, which crowd at the low numbers."""
    highest = max(used, default=0)
    return min(2 * len(used), count / 2) <= highest < count


def classes_of(standard: str) -> list[str]:
    return [name.strip() for name in _metainfo(standard)["classes"]]


def palette_of(standard: str) -> list[list[int]]:
    return [list(colour) for colour in _metainfo(standard)["palette"]]


def imagenet_synsets() -> list[str]:
    """Return the WordNet ids of ImageNet-1k in label order."""
    return files(__package__).joinpath("imagenet_synsets.txt").read_text("ascii").split()


def _metainfo(standard: str) -> dict[str, Any]:
    library, dataset = _DATASET_CLASSES[standard]
    return getattr(import_module(f"{library}.datasets"), dataset).METAINFO
