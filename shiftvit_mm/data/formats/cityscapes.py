"""Cityscapes as it is shipped, `leftImg8bit/` with `gtFine/`, read as its 19 training classes."""

import re
from pathlib import Path

from .. import standards
from ..findings import Findings
from ..listing import image_names
from ..source import Location, Source, by_split, subfolders
from .mask_folders import MaskCorpus, Pairs, pair_files, read_masks
from .mask_values import IGNORED, Classes, MaskCoding
from .registry import Format, register_format

# The id of each training class. The benchmark ignores the other ids, which end at 33.
_IDS = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)
_LABEL_IDS, _TRAIN_IDS = "_labelids.png", "_labeltrainids.png"
_ENDING = re.compile(r"_(leftImg8bit|gt(Fine|Coarse)_label(Train)?Ids)$", re.IGNORECASE)


def find(root: Path) -> dict[str, Location]:
    # Each archive may have been unpacked into a folder of its own name.
    outer = subfolders(root)
    archives = [path for path in outer if path.name.lower().startswith(("leftimg8bit_", "gt"))]
    inner = [path for archive in archives for path in subfolders(archive)]
    folders = {path.name.lower(): path for path in (*inner, *outer)}
    image_root = folders.get("leftimg8bit")
    mask_root = folders.get("gtfine") or folders.get("gtcoarse")
    if not (image_root and mask_root):
        return {}
    images, masks = by_split(subfolders(image_root)), by_split(subfolders(mask_root))
    # The test split's masks are blank.
    splits = [split for split in ("train", "val") if split in images and split in masks]
    return {split: Location(str(images[split]), str(masks[split])) for split in splits}


def read(source: Source) -> MaskCorpus:
    has_ids = all(_masks(where, _LABEL_IDS) for where in source.locations.values())
    ending, codes = (_LABEL_IDS, _IDS) if has_ids else (_TRAIN_IDS, range(len(_IDS)))
    labels = dict.fromkeys([*range(max(codes)), IGNORED], IGNORED)
    labels |= {code: label for label, code in enumerate(codes)}
    name = "Cityscapes"
    classes = Classes(standards.classes_of(name), MaskCoding(labels), standards.palette_of(name))

    def pair(where: Location, findings: Findings) -> Pairs:
        images = image_names(where.images)
        return pair_files(where, images, _masks(where, ending), findings, _ENDING)

    return read_masks(source, pair, "image and mask folders", None, (name, classes))


def _masks(location: Location, ending: str) -> list[str]:
    return [name for name in image_names(location.labels) if name.lower().endswith(ending)]


register_format(
    Format(
        name="cityscapes",
        task="segmentation",
        layout="Cityscapes: leftImg8bit/ with gtFine/",
        find=find,
        read=read,
        priority=1,
    )
)
