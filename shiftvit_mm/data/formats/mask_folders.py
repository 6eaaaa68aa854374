"""A folder of images beside a folder of masks: ADE20K, VOC and their kin."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ...errors import UserError
from .. import standards
from ..checks import check_images, is_upright
from ..classes import ClassList, find_class_list
from ..corpus import Corpus, Part, Sample
from ..findings import Findings
from ..listing import IMAGE_FOLDERS, has_images, image_names
from ..parallel import map_files
from ..source import UNSPLIT, Location, Source, by_split, subfolders
from ..text import clean_name, path_parts, read_lines
from .mask_values import (
    IGNORED,
    Classes,
    MaskCoding,
    MaskScan,
    classes_from_list,
    classes_from_values,
    scan_mask,
)
from .registry import Format, register_format

_MASK_FOLDERS = {
    *("masks", "mask", "labels", "label", "annotations", "annotation"),
    *("ann_dir", "segmentationclass"),
}


@dataclass(kw_only=True)
class MaskCorpus(Corpus):
    coding: MaskCoding


def find(root: Path) -> dict[str, Location]:
    pair = _pair_in(root)
    if pair is None:
        pairs = {split: _pair_in(folder) for split, folder in by_split(subfolders(root)).items()}
        return {split: Location(*map(str, pair)) for split, pair in pairs.items() if pair}
    images, masks = (by_split(subfolders(folder)) for folder in pair)
    if splits := [split for split in images if split in masks and has_images(masks[split])]:
        return {split: Location(str(images[split]), str(masks[split])) for split in splits}
    listings = by_split(sorted(root.glob("ImageSets/Segmentation/*.txt")))
    found = {split: Location(*map(str, (*pair, path))) for split, path in listings.items()}
    return found or {UNSPLIT: Location(*map(str, pair))}


def _pair_in(folder: Path) -> tuple[Path, Path] | None:
    images, masks = (
        [path for path in subfolders(folder) if path.name.lower() in names and has_images(path)]
        for names in (IMAGE_FOLDERS, _MASK_FOLDERS)
    )
    if not images or not masks:
        return None
    for kind, paths in {"images": images, "masks": masks}.items():
        if len(paths) > 1:
            raise UserError(f"Both {paths[0]} and {paths[1]} could hold the {kind}. Rename one.")
    return images[0], masks[0]


def read(source: Source) -> MaskCorpus:
    findings = {split: Findings(split) for split in source.locations}
    pairs = {
        split: _pair_files(where, findings[split]) for split, where in source.locations.items()
    }
    listed = find_class_list(Path(source.root))
    standard = _standard([image for some in pairs.values() for image in some], listed)
    # A list of up to two names leaves open what 255 means: then every mask has a say.
    is_settled = standard or (listed and len(listed.names) > 2)
    scans = {
        split: _scan(pairs[split], findings[split])
        for split in (source.needed if is_settled else source.locations)
    }
    all_scans = [scan for some in scans.values() for scan in some.values()]
    if not all_scans:
        reasons = "".join(f"\n  {found}" for some in findings.values() for found in some.all())
        raise UserError(
            f"No image in {source.root} has a usable mask. The mask of a.jpg is a.png, a.jpg.png "
            f"or a_mask.png.{reasons}"
        )
    classes = _classes(standard, listed, all_scans)
    corpus = MaskCorpus(
        layout="image and mask folders",
        classes=classes.names,
        standard=standard,
        named=bool(standard or listed),
        palette=classes.colours,
        coding=classes.coding,
    )
    corpus.fill(
        source, {s: _read_part(scans[s], classes.coding, findings[s]) for s in source.needed}
    )
    if not any(corpus.used_labels):
        raise UserError(
            f"The masks, such as {all_scans[0].path}, show no class but {classes.names[0]!r}, so "
            "any score would be empty. If 255 is a class, write it as `255 name` in classes.txt."
        )
    return corpus


def _standard(images: list[str], listed: ClassList | None) -> str | None:
    if standards.has_file_names_of("ADE20K", images) and (not listed or len(listed.names) == 150):
        return "ADE20K"
    return "VOC" if not listed and standards.has_file_names_of("VOC", images) else None


def _classes(standard: str | None, listed: ClassList | None, scans: list[MaskScan]) -> Classes:
    if not standard:
        return classes_from_list(listed, scans) if listed else classes_from_values(scans)
    names = standards.classes_of(standard)
    # Only in ADE20K does 0 mean unlabelled.
    first = 1 if standard == "ADE20K" else 0
    labels = {0: IGNORED, IGNORED: IGNORED} | {first + label: label for label in range(len(names))}
    return Classes(names, MaskCoding(labels), standards.palette_of(standard))


def _pair_files(location: Location, findings: Findings) -> dict[str, str]:
    """Return each image's mask."""
    images, masks = image_names(location.images), image_names(location.labels)
    if location.listing:
        listed = {"/".join(path_parts(line)) for line in read_lines(location.listing)}
        images = [name for name in images if {clean_name(name), _stem(name)} & listed]
        for name in sorted(listed - {*map(_stem, images), *map(clean_name, images)}):
            findings.add("dropped", "listed images that are missing", name)
    masks_by_stem = defaultdict(list)
    for mask in masks:
        masks_by_stem[_stem(mask).casefold()].append(mask)
    owners: dict[str, str] = {}
    for image in images:
        stems = (clean_name(image), _stem(image), f"{_stem(image)}_mask")
        found = next(filter(None, (masks_by_stem.get(stem.casefold()) for stem in stems)), [])
        found = [mask for mask in found if _stem(mask) in stems] or found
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
    return {f"{location.images}/{i}": f"{location.labels}/{mask}" for mask, i in owners.items()}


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
