"""One folder for each class, or ImageNet's lists of `path label` in meta/."""

import re
from itertools import chain
from pathlib import Path

from ...errors import UserError
from .. import standards
from ..checks import check_images
from ..classes import find_class_list
from ..corpus import Corpus, Part, Sample
from ..findings import Findings
from ..listing import has_images, image_names
from ..source import UNSPLIT, Location, Source, by_split, subfolders
from ..text import clean_name, on_disk, read_lines, some
from .registry import Format, register_format

_LIST_LINE = re.compile(r"(.+?)\s+(\d{1,6})")

# An image's class is its folder's name, or its number in a list.
Key = str | int
Entry = tuple[str, Key]


def find(root: Path) -> dict[str, Location]:
    folders = subfolders(root)
    splits = by_split(folders)
    counts = {split: len(_class_folders(path)) for split, path in splits.items()}
    has_classes = max(counts.values(), default=0) > 1
    found = {
        split: Location(str(splits[split])) for split in splits if has_classes and counts[split]
    }
    for split, path in by_split(sorted(root.glob("meta/*.txt"))).items():
        if split != "test" or _LIST_LINE.fullmatch(next(iter(read_lines(path)), "")):
            found[split] = Location(str(splits.get(split, root)), str(path))
    others = [path.name for path in folders if path not in splits.values() and has_images(path)]
    if len(found) == 1 and others and not next(iter(found.values())).labels:
        raise UserError(
            f"{root} can be read two ways: {some(others)} may be classes, or the folders in "
            f"{next(iter(found.values())).images} may. Pass the folder that holds the classes, "
            "or move the others away."
        )
    return found or (
        {UNSPLIT: Location(str(root))} if len(_class_folders(root)) > 1 and others else {}
    )


def _class_folders(folder: Path) -> list[Path]:
    return [path for path in subfolders(folder) if has_images(path)]


def read(source: Source) -> Corpus:
    findings = {split: Findings(split) for split in source.locations}
    # A list is quick to read, and has a say in the classes even where its images are not needed.
    entries = {
        split: _listed(where) if where.labels else _in_folders(where, findings[split])
        for split, where in source.locations.items()
        if where.labels or split in source.needed
    }
    corpus, labels = _classes(source, entries)
    parts = {split: _read_part(entries[split], labels, findings[split]) for split in source.needed}
    corpus.fill(source, parts, stratify=True)
    return corpus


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


def _in_folders(location: Location, findings: Findings) -> list[Entry]:
    entries: list[Entry] = []
    for name in image_names(location.images):
        folder, separator, _ = name.partition("/")
        if separator:
            entries.append((f"{location.images}/{name}", clean_name(folder)))
        else:
            findings.add("dropped", "images outside any class folder", f"{location.images}/{name}")
    return entries


def _classes(source: Source, entries: dict[str, list[Entry]]) -> tuple[Corpus, dict[Key, int]]:
    """Return the corpus without samples, and the label of each folder name or list number."""
    lists = [entries[split] for split, where in source.locations.items() if where.labels]
    folders = sorted(
        {
            clean_name(path.name)
            for where in source.locations.values()
            if not where.labels
            for path in _class_folders(Path(where.images))
        }
    )
    numbered = _numbered_classes(Path(source.root), lists) if lists else {}
    names = list(numbered.values()) or folders
    corpus = Corpus(layout="label lists" if lists else "class folders", classes=names)
    synsets = standards.imagenet_synsets()
    paths = (path for listed in lists for path, _ in listed)
    if set(names) <= set(synsets) and (names or standards.has_file_names_of("ImageNet", paths)):
        corpus.classes, corpus.standard, names = (
            standards.classes_of("ImageNet"),
            "ImageNet",
            synsets,
        )
    elif not names:
        highest = max((int(number) for listed in lists for _, number in listed), default=0)
        corpus.classes = names = [str(number) for number in range(highest + 1)]
        corpus.named = False
    labels: dict[Key, int] = {name: label for label, name in enumerate(names)}
    labels |= {
        number: labels[name] for number, name in (numbered or dict(enumerate(names))).items()
    }
    for path, key in chain.from_iterable(entries.values()):
        if key not in labels:
            raise UserError(
                f"{path} has the class {key!r}, which is not among the {len(names)} classes "
                f"({some(corpus.classes, 3)}). Correct it, or list every class in classes.txt."
            )
    return corpus, labels


def _numbered_classes(root: Path, lists: list[list[Entry]]) -> dict[int, str]:
    """Name the numbers in lists by a class list, or by folders that go one to one with them."""
    if listed := find_class_list(root, root / "meta"):
        return dict(zip(listed.values, listed.names, strict=True))
    pairs = {(int(number), path.rsplit("/", 2)[-2]) for path, number in lists[0]}
    names = {number: clean_name(folder) for number, folder in sorted(pairs)}
    is_one_to_one = len(pairs) == len(set(names.values())) > 1
    is_complete = all(number in names for listed in lists for _, number in listed)
    return names if is_one_to_one and is_complete else {}


def _read_part(entries: list[Entry], labels: dict[Key, int], findings: Findings) -> Part:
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
