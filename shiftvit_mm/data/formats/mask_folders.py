"""A folder of images beside a folder of masks, with the splits inside them or around them.

| Layout | Written by |
|---|---|
| `images/` with `masks/`, `labels/`, `annotations/` or `gt/` | ADE20K and most others |
| `train/` with `trainannot/`, or `train_images/` with `train_masks/` | CamVid |
| `JPEGImages/`, `SegmentationClass/` and any `ImageSets/Segmentation/` | VOC, CVAT, labelme |

The mask of `a.jpg` is `a.png`, `a.jpg.png` or `a_mask.png` (also `_gt`, `_label` or `_seg`), in
greyscale, palette, RGB or 16 bits. The classes are those of a class list beside the folders, or
else the values or colours that occur.

Label 0 is a class, except in ADE20K. 255 means unlabelled, except where the list gives it to a
class, where masks hold only 0 and 255, or where there is no list and the values lie far apart, as
0, 128 and 255 do. Grey masks of two classes whose edges were smoothed are cut at half their height,
and those of more classes are refused.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...errors import UserError
from .. import standards
from ..checks import check_images, is_upright
from ..class_lists import ClassList, find_class_list
from ..corpus import Corpus, Part, Sample
from ..findings import Findings
from ..listing import IMAGE_FOLDERS, files_in, first_image, has_images, image_names
from ..parallel import map_files
from ..plain_pickle import storable
from ..source import UNSPLIT, Location, Source, by_split, split_named, subfolders
from ..text import clean_name, path_parts, read_lines
from .mask_values import (
    IGNORED,
    Classes,
    MaskCoding,
    MaskScan,
    are_visible,
    classes_from_list,
    classes_from_values,
    looks_like_mask,
    scan_mask,
    smoothed_classes,
)
from .registry import Format, register_format
from .unused_files import fill_and_count_unused

_MASK_FOLDERS = {
    *("masks", "mask", "labels", "label", "annotations", "annotation"),
    *("ann_dir", "segmentationclass"),
}
# What a folder of masks is called, alone or after its split as in `trainannot` and `val_masks`.
_MASK_WORD = re.compile(
    r"masks?|labels?|annot(ation)?s?|gts?|ground[\s_-]?truths?|seg(mentation)?s?|targets?", re.I
)
_MASK_ENDING = re.compile(r"[_.-](mask|label|gt|seg|segmentation|l)$", re.IGNORECASE)
_PUBLIC_FOLDERS = dict(ADE20K="/ADEChallengeData2016/annotations/", VOC="/VOCdevkit/")
_CLASS_COUNTS = dict(ADE20K=151, VOC=21)


@storable
@dataclass(kw_only=True)
class MaskCorpus(Corpus):
    coding: MaskCoding


class Pairs(NamedTuple):
    """Each image's mask, and every file that was paired or counted."""

    masks: dict[str, str]
    accounted: list[str]


def find(root: Path) -> dict[str, Location]:
    pair = _pair_in(root)
    if pair is None:
        pairs = {split: _pair_in(folder) for split, folder in by_split(subfolders(root)).items()}
        found = {split: Location(*map(str, pair)) for split, pair in pairs.items() if pair}
        return found or _split_siblings(root)
    images, masks = (by_split(subfolders(folder)) for folder in pair)
    if splits := [split for split in images if split in masks and has_images(masks[split])]:
        return {split: Location(str(images[split]), str(masks[split])) for split in splits}
    listings = by_split(files_in(root / "ImageSets/Segmentation", ".txt"))
    found = {split: Location(*map(str, (*pair, path))) for split, path in listings.items()}
    return found or {UNSPLIT: Location(*map(str, pair))}


def _split_siblings(root: Path) -> dict[str, Location]:
    """Find folders such as `train` and `trainannot`, or `val_images` and `val_masks`."""
    folders = subfolders(root)
    marked = [p for p in folders if not split_named(p.name) and _MASK_WORD.search(p.name)]
    masks = by_split(marked, lambda name: split_named(_MASK_WORD.sub("", name)))
    images = by_split(folders) if masks else {}
    return {
        split: Location(str(images[split]), str(masks[split]))
        for split in images
        if split in masks and has_images(masks[split])
    }


def holds_masks(folder: Path) -> bool:
    """Whether both the name and the content say so. `mask` may also be a class of photos."""
    name = _MASK_WORD.fullmatch(folder.name) and first_image(folder)
    return bool(name) and looks_like_mask(f"{folder}/{name}")


def _pair_in(folder: Path) -> tuple[Path, Path] | None:
    folders = subfolders(folder)
    images, masks = (
        [path for path in folders if path.name.lower() in names and has_images(path)]
        for names in (IMAGE_FOLDERS, _MASK_FOLDERS)
    )
    if not (images and masks):
        masks = list(filter(holds_masks, folders))
        others = [path for path in folders if masks and path not in masks and has_images(path)]
        images = images or (others if len(others) == 1 else [])
    if not images or not masks:
        return None
    for kind, paths in {"images": images, "masks": masks}.items():
        if len(paths) > 1:
            raise UserError(f"Both {paths[0]} and {paths[1]} could hold the {kind}. Rename one.")
    return images[0], masks[0]


def read(source: Source) -> MaskCorpus:
    root = Path(source.root)
    around = [Path(where.labels).parent for where in source.locations.values()]
    listed = find_class_list(root, *(folder for folder in around if folder.is_relative_to(root)))
    return read_masks(source, _pair_folders, "image and mask folders", listed)


def read_masks(
    source: Source,
    pair: Callable[[Location, Findings], Pairs],
    layout: str,
    listed: ClassList | None,
    public: tuple[str, Classes] | None = None,
) -> MaskCorpus:
    """Read a dataset of images and masks.

    Args:
        source: Where it lies.
        pair: Pairs the files of one split.
        layout: The format's name in the report.
        listed: The folder's class list.
        public: The name and the classes of the public dataset that it is known to be.
    """
    findings = {split: Findings(split) for split in source.locations}
    pairs = {split: pair(where, findings[split]) for split, where in source.locations.items()}
    scans = {split: _scan(pairs[split].masks, findings[split]) for split in source.needed}
    public = public or _public_classes(scans, listed)
    # A list of up to two names leaves open what 255 means: then every mask has a say.
    if not (public or (listed and len(listed.names) > 2)):
        for split in source.locations.keys() - scans.keys():
            scans[split] = _scan(pairs[split].masks, findings[split])
    all_scans = [scan for some in scans.values() for scan in some.values()]
    if not all_scans:
        reasons = "".join(f"\n  {found}" for some in findings.values() for found in some.all())
        raise UserError(
            f"No image in {source.root} has a usable mask. The mask of a.jpg is a.png, a.jpg.png "
            f"or a_mask.png.{reasons}"
        )
    standard, classes = public or (None, smoothed_classes(all_scans, listed))
    if classes and not standard:
        reason = "masks with smoothed edges, cut at half their height"
        for split in source.needed:
            for scan in scans[split].values():
                findings[split].add("repaired", reason, scan.path)
    if not classes:
        classes = classes_from_list(listed, all_scans) if listed else classes_from_values(all_scans)
    corpus = MaskCorpus(
        layout=layout,
        classes=classes.names,
        standard=standard,
        named=bool(standard or listed),
        palette=classes.colours,
        coding=classes.coding,
    )
    parts = {s: _read_part(scans[s], classes.coding, findings[s]) for s in source.needed}
    accounted = [path for some in pairs.values() for path in some.accounted]
    fill_and_count_unused(corpus, source, parts, [*accounted, str(listed and listed.path)])
    if not any(corpus.used_labels):
        raise UserError(
            f"The masks, such as {all_scans[0].path}, show no class but {classes.names[0]!r}, so "
            "any score would be empty. If 255 is a class, write it as `255 name` in classes.txt."
        )
    return corpus


def _public_classes(
    scans: dict[str, dict[str, MaskScan]], listed: ClassList | None
) -> tuple[str, Classes] | None:
    """A public dataset's photos may carry a user's own masks, so the values must fit too."""
    by_image = {image: scan for some in scans.values() for image, scan in some.items()}
    codes = {code for scan in by_image.values() for code in scan.codes} - {IGNORED}
    for standard, count in _CLASS_COUNTS.items():
        if not (by_image and standards.has_file_names_of(standard, by_image)):
            continue
        if listed:
            is_public = standard == "ADE20K" and len(listed.names) == 150
        elif _PUBLIC_FOLDERS[standard] in Path(next(iter(by_image.values())).path).as_posix():
            is_public = max(codes, default=0) < count
        else:
            is_drawn = standard == "ADE20K" and are_visible(codes)
            is_public = standards.is_public_numbering(codes, count) and not is_drawn
        if is_public:
            return standard, _classes_of(standard)
    return None


def _classes_of(standard: str) -> Classes:
    names = standards.classes_of(standard)
    # Only in ADE20K does 0 mean unlabelled.
    first = 1 if standard == "ADE20K" else 0
    labels = {0: IGNORED, IGNORED: IGNORED} | {first + label: label for label in range(len(names))}
    return Classes(names, MaskCoding(labels), standards.palette_of(standard))


def _pair_folders(location: Location, findings: Findings) -> Pairs:
    images, masks = image_names(location.images), image_names(location.labels)
    if location.listing:
        listed = {"/".join(path_parts(line)) for line in read_lines(location.listing)}
        images = [name for name in images if {clean_name(name), _stem(name)} & listed]
        for name in sorted(listed - {*map(_stem, images), *map(clean_name, images)}):
            findings.add("dropped", "listed images that are missing", name)
    return pair_files(location, images, masks, findings)


def pair_files(
    location: Location,
    images: list[str],
    masks: list[str],
    findings: Findings,
    ending: re.Pattern[str] = _MASK_ENDING,
) -> Pairs:
    """Pair files by their names, in which an `ending` such as `_mask` does not count."""
    masks_by_stem, masks_by_root = defaultdict(list), defaultdict(list)
    for mask in masks:
        masks_by_stem[_stem(mask).casefold()].append(mask)
        masks_by_root[ending.sub("", _stem(mask)).casefold()].append(mask)
    owners: dict[str, str] = {}
    for image in images:
        stems = (clean_name(image), _stem(image))
        found = next(filter(None, (masks_by_stem.get(stem.casefold()) for stem in stems)), [])
        found = [mask for mask in found if _stem(mask) in stems] or found
        found = found or masks_by_root.get(ending.sub("", _stem(image)).casefold(), [])
        if not found:
            findings.add("dropped", "images without a mask", f"{location.images}/{image}")
        elif len(found) > 1:
            raise UserError(
                f"Both {found[0]} and {found[1]} in {location.labels} could be the mask of "
                f"{image}. Remove one."
            )
        elif owners.setdefault(found[0], image) != image:
            raise UserError(
                f"{location.labels}/{found[0]} could be the mask of {owners[found[0]]} or of "
                f"{image}. Name each mask in full, as in {image}.png."
            )
    for mask in masks:
        if mask not in owners and not location.listing:
            findings.add("dropped", "masks without an image", f"{location.labels}/{mask}")
    paired = {f"{location.images}/{i}": f"{location.labels}/{mask}" for mask, i in owners.items()}
    accounted = [location.listing, *(f"{location.images}/{image}" for image in images)]
    accounted += [f"{location.labels}/{mask}" for mask in (owners if location.listing else masks)]
    return Pairs(paired, accounted)


def _stem(name: str) -> str:
    return clean_name(name).rpartition(".")[0]


def _scan(pairs: dict[str, str], findings: Findings) -> dict[str, MaskScan]:
    scans = {}
    for image, scan in zip(pairs, map_files(scan_mask, list(pairs.values())), strict=True):
        if isinstance(scan, UserError):
            findings.add("dropped", "masks that cannot be read", scan)
        else:
            scans[image] = scan
    return scans


def _read_part(scans: dict[str, MaskScan], coding: MaskCoding, findings: Findings) -> Part:
    samples = []
    for (path, scan), header in zip(
        scans.items(), check_images(list(scans), findings), strict=True
    ):
        labels = coding.labels_in(scan)
        if scan.codes == [0, IGNORED] and labels == (0,) and not scan.colours:
            findings.add("noted", "masks of only 0 and 255, where 255 is unlabelled", scan.path)
        if header and (upright := is_upright(header, scan.size, path, findings)) is not None:
            samples.append(Sample(path, *scan.size, upright, labels, scan.path))
    return Part(samples, findings)


register_format(
    Format(
        name="mask_folders",
        task="segmentation",
        layout="images/{train,val}/a.jpg with masks/{train,val}/a.png and a classes.txt, or the "
        "layout of ADE20K or VOC",
        find=find,
        read=read,
    )
)
