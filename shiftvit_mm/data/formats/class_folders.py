"""One folder for each class, or ImageNet's lists of labels.

| Layout | Classes |
|---|---|
| `{train,val}/CLASS/`, `CLASS/{train,val}/`, or `CLASS/` alone | The names, sorted |
| `{train,val}/`, with lines of `path number` in `meta/{train,val}.txt` | See below |

A list's classes are those of a class list; else the images' folders, if they go one to one with the
numbers; else the numbers. This format is the last guess: a folder that holds label files is never
read as classes.
"""

import re
from itertools import chain
from pathlib import Path
from typing import Any

from ...errors import UserError
from .. import standards
from ..checks import check_images
from ..class_lists import ClassList, find_class_list
from ..corpus import Corpus, Part, Sample
from ..findings import Findings
from ..listing import IMAGE_FOLDERS, files_in, has_images, image_names
from ..source import UNSPLIT, Location, Source, by_split, split_in, split_named, subfolders
from ..text import clean_name, list_names, on_disk, read_lines
from .mask_folders import holds_masks
from .registry import Format, register_format
from .unused_files import fill_and_count_unused

_LIST_LINE = re.compile(r"(.+?)\s+(\d{1,6})")
_SYNSET = re.compile(r"/(n\d{8})[^/]*(/[^/]*)?$")
_NEVER_CLASSES = {*IMAGE_FOLDERS, "annotations", "ground_truth", "groundtruth", "segmentationclass"}

# An image's class is its folder's name, or its number in a list. None was counted as dropped.
Key = str | int | None
Entry = tuple[str, Key]


def find(root: Path) -> dict[str, Location]:
    folders = subfolders(root)
    splits = by_split(folders) or by_split([f for f in folders if _class_folders(f)], split_in)
    splits = {split: _unwrapped(path) for split, path in splits.items()}
    counts = {split: len(_class_folders(path)) for split, path in splits.items()}
    has_classes = max(counts.values(), default=0) > 1
    found = {
        split: Location(str(splits[split])) for split in splits if has_classes and counts[split]
    }
    for split, path in by_split(files_in(root / "meta", ".txt")).items():
        if split != "test" or _LIST_LINE.fullmatch(next(iter(read_lines(path)), "")):
            found[split] = Location(str(splits.get(split, root)), str(path))
    others = [path.name for path in folders if path not in splits.values() and has_images(path)]
    if len(found) == 1 and others and not next(iter(found.values())).labels:
        raise UserError(
            f"{root} can be read two ways: {list_names(others)} may be classes, or the folders in "
            f"{next(iter(found.values())).images} may. Pass the folder that holds the classes, "
            "or move the others away."
        )
    if found.keys() - {"test"} == {"train"} and "val" in splits and has_images(splits["val"]):
        raise UserError(
            f"The images in {splits['val']}/ have no labels. Sort them into class folders, or add "
            "meta/val.txt with lines of `a.jpg NUMBER` (for ImageNet, or LOC_val_solution.csv)."
        )
    if not found and others and not {"train", "val"} <= splits.keys():
        found = _without_split_folders(root)
    folders = [f for w in found.values() if not w.labels for f in _class_folders(Path(w.images))]
    has_labels = any(f.name.lower() in _NEVER_CLASSES or holds_masks(f) for f in folders)
    return {} if has_labels else found


def _unwrapped(folder: Path) -> Path:
    """An archive of one split may unpack as train/train."""
    return folder / folder.name if subfolders(folder) == [folder / folder.name] else folder


def _without_split_folders(root: Path) -> dict[str, Location]:
    if len(classes := _class_folders(root)) < 2:
        return {}
    inner = [_class_folders(folder) for folder in classes]
    if all(paths and all(split_named(path.name) for path in paths) for paths in inner):
        splits = sorted({split_named(path.name) for paths in inner for path in paths})
        return {split: Location(str(root), split=split) for split in splits}
    names = [{path.name for path in paths} for paths in inner]
    if len(shared := set.intersection(*names)) > 1:
        raise UserError(
            f"{root} can be read two ways: {list_names([path.name for path in classes])} may "
            f"be classes, or splits of the classes {list_names(sorted(shared))}. Call splits train "
            "and val, or put each class's images in one folder."
        )
    return {UNSPLIT: Location(str(root))}


def _class_folders(folder: Path) -> list[Path]:
    return [path for path in subfolders(folder) if has_images(path)]


def read(source: Source) -> Corpus:
    findings = {split: Findings(split) for split in source.locations}
    # A list is quick to read, and has a say in the classes even where its images are not needed.
    entries = {
        split: _listed(where) if where.labels else in_folders(where, findings[split])
        for split, where in source.locations.items()
        if where.labels or split in source.needed
    }
    root, has_lists = Path(source.root), any(w.labels for w in source.locations.values())
    listed = find_class_list(root, root / "meta") if has_lists else None
    corpus, labels = _classes(source, entries, listed)
    fill_entries(corpus, source, entries, labels, findings, [str(listed and listed.path)])
    return corpus


def fill_entries(
    corpus: Corpus,
    source: Source,
    entries: dict[str, list[Entry]],
    labels: dict[Key, int],
    findings: dict[str, Findings],
    accounted: list[str],
) -> None:
    """Check each split's images, and fill a corpus with them. `labels` has each key's label."""
    for path, key in chain.from_iterable(entries.values()):
        if key is not None and key not in labels:
            raise UserError(
                f"{path} has the class {key!r}, which is not among the {len(corpus.classes)} "
                f"classes ({list_names(corpus.classes, 3)}). Correct it, or list every class in "
                "classes.txt."
            )
    parts = {split: _read_part(entries[split], labels, findings[split]) for split in source.needed}
    paths = (path for path, _ in chain.from_iterable(entries.values()))
    lists = (where.labels for where in source.locations.values())
    fill_and_count_unused(corpus, source, parts, chain(accounted, lists, paths), stratify=True)


def _listed(location: Location) -> list[Entry]:
    entries: list[Entry] = []
    for line in read_lines(location.labels):
        match = _LIST_LINE.fullmatch(line)
        if not match:
            raise UserError(
                f"{location.labels} has the line {line!r}. Each line must be an image's path, a "
                "space and its class number."
            )
        name = on_disk(match[1])
        entries.append((name if name[0] == "/" else f"{location.images}/{name}", int(match[2])))
    return entries


def in_folders(location: Location, findings: Findings) -> list[Entry]:
    entries: list[Entry] = []
    for name in image_names(location.images):
        folder, *inner = name.split("/")
        path = f"{location.images}/{name}"
        if location.split and (not inner or split_named(inner[0]) != location.split):
            continue
        if not inner:
            findings.add("dropped", "images outside any class folder", path)
        entries.append((path, clean_name(folder) if inner else None))
    return entries


def _classes(
    source: Source, entries: dict[str, list[Entry]], listed: ClassList | None
) -> tuple[Corpus, dict[Key, int]]:
    """Return the corpus without samples, and the label of each folder name or list number."""
    lists: list[Any] = [entries[s] for s, where in source.locations.items() if where.labels]
    folders = sorted(
        {
            clean_name(path.name)
            for where in source.locations.values()
            if not where.labels
            for path in _class_folders(Path(where.images))
        }
    )
    numbered = _numbered_classes(lists, listed) if lists else {}
    names = list(numbered.values()) or folders
    corpus = Corpus(layout="label lists" if lists else "class folders", classes=names)
    synsets = standards.imagenet_synsets()
    if set(names) <= set(synsets) and _has_imagenet_labels(lists, names, synsets):
        corpus.classes, corpus.standard, names = (
            standards.classes_of("ImageNet"),
            "ImageNet",
            synsets,
        )
    elif not names:
        highest = max((int(number) for rows in lists for _, number in rows), default=0)
        corpus.classes = names = [str(number) for number in range(highest + 1)]
        corpus.named = False
    labels: dict[Key, int] = {name: label for label, name in enumerate(names)}
    labels |= {
        number: labels[name] for number, name in (numbered or dict(enumerate(names))).items()
    }
    return corpus, labels


def _has_imagenet_labels(
    lists: list[list[tuple[str, int]]], names: list[str], synsets: list[str]
) -> bool:
    """Tell ImageNet's own numbers from those that a user gave to its photos."""
    entries = list(chain.from_iterable(lists))
    if not names and not standards.has_file_names_of("ImageNet", (path for path, _ in entries)):
        return False
    numbers = {synset: number for number, synset in enumerate(synsets)}
    known = [
        numbers[match[1]] == number
        for path, number in entries
        if (match := _SYNSET.search(path)) and match[1] in numbers
    ]
    if known:
        return all(known)
    used = {number for _, number in entries}
    return not entries or standards.is_public_numbering(used, len(synsets))


def _numbered_classes(
    lists: list[list[tuple[str, int]]], listed: ClassList | None
) -> dict[int, str]:
    """Name the numbers in lists by a class list, or by folders that go one to one with them."""
    if listed:
        return dict(zip(listed.values, listed.names, strict=True))
    pairs = {(int(number), path.rsplit("/", 2)[-2]) for path, number in lists[0]}
    names = {number: clean_name(folder) for number, folder in sorted(pairs)}
    is_one_to_one = len(pairs) == len(set(names.values())) > 1
    is_complete = all(number in names for rows in lists for _, number in rows)
    return names if is_one_to_one and is_complete else {}


def _read_part(entries: list[Entry], labels: dict[Key, int], findings: Findings) -> Part:
    entries = [entry for entry in entries if entry[1] is not None]
    headers = check_images([path for path, _ in entries], findings)
    samples = [
        Sample(path, *header.upright_size, True, (labels[key],))
        for (path, key), header in zip(entries, headers, strict=True)
        if header
    ]
    return Part(samples, findings)


register_format(
    Format(
        name="class_folders",
        task="classification",
        layout="{train,val}/CLASS/a.jpg, or train/ and val/ with meta/{train,val}.txt",
        find=find,
        read=read,
        is_fallback=True,  # Almost any folder of folders passes for it.
    )
)
