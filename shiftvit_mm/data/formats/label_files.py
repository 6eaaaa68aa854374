"""Formats with one label file for each image: pair the files, and sort them into splits."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import UserError
from ..class_lists import ClassList
from ..findings import Findings
from ..listing import IMAGE_FOLDERS, file_names, image_names, is_image
from ..source import UNSPLIT, Location, Source, by_split, split_in, split_named
from ..text import MAX_LABEL_FILE_BYTES, path_parts, peek, read_bytes, read_lines
from .coco_files import Id, as_id
from .detection_corpus import (
    PLACEHOLDERS,
    CorpusBuilder,
    DetectionCorpus,
    LabelledImage,
    Size,
    sorted_classes,
)
from .image_index import Tails

# The words by which a folder of labels differs from the folder of its images.
_ROLE = re.compile(r"(jpeg)?images?|imgs?|photos?|labels?|annot(ation)?s?|xmls?|jsons?|[\s_-]")
_FILES_TRIED_PER_FOLDER = 8


class Labels(NamedTuple):
    """One label file: the annotations of a `LabelledImage`, and what it says of its image."""

    annotations: list[dict[str, Any]]
    size: Size | None = None
    image_name: str = ""


class Splits(NamedTuple):
    """The images that lists give to each split, and the files that say so."""

    images: dict[str, list[str]]
    files: list[str]


@dataclass(frozen=True, kw_only=True)
class LabelFiles:
    """A kind of label file.

    Args:
        title: The format's name in the report.
        suffix: That of its files.
        sign: Matches in the ends of such a file.
        image_named: Returns the image that a file names, for one that is not named after it.
        listed_splits: Returns the splits that a folder's lists define, given its images by stem.
        omits_empty: Whether an image without a file has no objects. Else it is not yet labelled.
    """

    title: str
    suffix: str
    sign: re.Pattern[bytes]
    image_named: Callable[[str], str] = lambda path: ""
    listed_splits: Callable[[Path, Tails], Splits] = lambda root, stems: Splits({}, [])
    omits_empty: bool = False

    def find(self, root: Path) -> dict[str, Location]:
        if not self._occurs_in(root):
            return {}
        folder = _Folder(root, self)
        if not folder.labels:
            raise UserError(
                f"{root} has {self.title}, such as {folder.orphans[0]}, but not their images. Put "
                "each image beside its file, or in a folder called images, under the same name."
            )
        splits = {s for s, names in folder.splits.items() if any(map(folder.labels.get, names))}
        if "val" in folder.splits.keys() - splits and "train" in splits:
            raise UserError(
                f"The validation images, such as {root / folder.splits['val'][0]}, have no "
                f"{self.suffix} files. Add them, or move the images away to hold out a part of the "
                "training images."
            )
        return {split: Location(str(root), split=split) for split in sorted(splits)}

    def read(
        self,
        source: Source,
        parse: Callable[[str, Findings], Labels],
        listed: ClassList | None = None,
        *,
        is_numbered: bool = False,
        other_files: Iterable[str] = (),
    ) -> DetectionCorpus:
        """Read a dataset.

        Args:
            source: As `find` located it.
            parse: Reads one label file.
            listed: The classes. Without it they are the names that occur.
            is_numbered: Whether the names that occur are numbers from 0.
            other_files: Those that were read for the classes.
        """
        root, folder = source.root, _Folder(Path(source.root), self)
        findings = {split: Findings(split) for split in source.locations}
        ids = image_ids([name for names in folder.splits.values() for name in names])
        images: dict[str, list[LabelledImage]] = {split: [] for split in source.locations}
        label_files, counted = [], [*other_files, *folder.list_files]
        # Without a list, a split that is not needed still has a say in the classes.
        for split, where in (source.needed if listed else source.locations).items():
            for name in folder.splits.get(where.split, []):
                path, labels = f"{root}/{name}", Labels([])
                if name in folder.labels:
                    label_files.append(f"{root}/{folder.labels[name]}")
                    labels = parse(label_files[-1], findings[split])
                elif not self.omits_empty:
                    findings[split].add("dropped", "images without a label file", path)
                    counted.append(path)
                    continue
                images[split].append(
                    LabelledImage(path, ids[name], labels.size, labels.annotations)
                )
        first = findings[next(iter(source.needed))]
        for name in folder.orphans:
            first.add("dropped", "label files without an image", f"{root}/{name}")
            counted.append(f"{root}/{name}")
        for name in folder.missing:
            first.add("dropped", "listed images that are missing", name)
        names = _names_by_id(images, listed, is_numbered)
        classes = list(dict.fromkeys(names.values()))
        builder = CorpusBuilder(source, classes, findings)
        for split in source.needed:
            builder.add(split, images[split])
        files = [*label_files, *counted] or [root]
        return builder.build(files, self.title, names, named=bool(listed) or not is_numbered)

    def _occurs_in(self, root: Path) -> bool:
        tried: Counter[str] = Counter()
        for name in file_names(root, self.suffix):
            folder = name.rpartition("/")[0]
            if tried[folder] < _FILES_TRIED_PER_FOLDER and (ends := peek(root / name)):
                if self.sign.search(ends):
                    return True
                tried[folder] += 1
        return False


class _Folder:
    """`labels` has each image's file and `splits` each split's images, as relative names."""

    def __init__(self, root: Path, kind: LabelFiles) -> None:
        self._root, self._kind = root, kind
        self._images = image_names(root)
        self._stems = Tails(self._images, stem_parts)
        self.labels: dict[str, str] = {}
        self.orphans: list[str] = []
        self._pair()
        listed = kind.listed_splits(root, self._stems)
        self.list_files = listed.files
        self.missing = listed.images.pop("missing", [])
        self.splits = self._by_lists(listed.images) or self._by_folders()

    def _pair(self) -> None:
        place = cache(_place)
        by_place = defaultdict(list)
        for image in self._images:
            by_place[place(image.rpartition("/")[0]), stem_parts(image)[-1].casefold()].append(
                image
            )
        strays = []
        for name in file_names(self._root, self._kind.suffix):
            stem = stem_parts(name[: -len(self._kind.suffix)] or name)[-1].casefold()
            if images := by_place.get((place(name.rpartition("/")[0]), stem)):
                self._claim(self._one_of(images, name), name)
            elif self._kind.sign.search(peek(self._root / name)):
                strays.append(name)
        placed = set(self.labels)
        for name in strays:
            images = self._elsewhere(name, name[: -len(self._kind.suffix)], placed)
            images = images or self._elsewhere(name, self._image_named(name), placed)
            if images:
                self._claim(self._one_of(images, name), name)
            else:
                self.orphans.append(name)

    def _elsewhere(self, label: str, image: str, placed: set[str]) -> list[str]:
        """Return the unlabelled images of this name, unless they lie in another split."""
        splits = {split_in(label.rpartition("/")[0]), UNSPLIT}
        return [
            name
            for name in self._stems.closest(stem_parts(image))[1]
            if name not in placed
            and (len(splits) == 1 or split_in(name.rpartition("/")[0]) in splits)
        ]

    def _image_named(self, label: str) -> str:
        return self._kind.image_named(f"{self._root}/{label}")

    def _one_of(self, images: list[str], label: str) -> str:
        if len(images) > 1:
            own = [Path(label).stem, *path_parts(self._image_named(label))[-1:]]
            images = [name for name in images if Path(name).name in own] or images
        if len(images) > 1:
            images = [name for name in images if _is_in_image_folder(name)] or images
        if len(images) > 1:
            raise UserError(
                f"{self._root / label} could be the labels of {images[0]} or of {images[1]}. "
                "Rename or remove one."
            )
        return images[0]

    def _claim(self, image: str, label: str) -> None:
        if (other := self.labels.setdefault(image, label)) == label:
            return
        if len({read_bytes(self._root / n, MAX_LABEL_FILE_BYTES) for n in (label, other)}) > 1:
            raise UserError(
                f"{other} and {label} in {self._root} label {image} differently. Remove one."
            )

    def _by_lists(self, listed: dict[str, list[str]]) -> dict[str, list[str]]:
        splits = {split: sorted(set(names)) for split, names in listed.items() if names}
        # Small datasets give the training images for every split.
        return {s: n for s, n in splits.items() if s == "train" or n != splits.get("train")}

    def _by_folders(self) -> dict[str, list[str]]:
        split_of = cache(_split_of)
        labelled = {image.rpartition("/")[0] for image in self.labels}
        splits = defaultdict(list)
        for image in self._images:
            folder, label = image.rpartition("/")[0], self.labels.get(image, "")
            split = split_of(folder) or split_of(label.rpartition("/")[0])
            if folder in labelled or (split and _is_in_image_folder(image)):
                splits[split].append(image)
        if UNSPLIT in splits and "train" in splits:
            splits["train"] += splits.pop(UNSPLIT)
        return dict(splits)


def stem_parts(name: str) -> list[str]:
    """Split a path, and take off the suffix if it is an image's."""
    return path_parts(name.rpartition(".")[0] if is_image(name) else name) or [""]


def read_split_lists(paths: list[Path], stems: Tails) -> Splits:
    """Read those of `paths` that are named after a split. Each line names an image."""
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[path.parent].append(path)
    splits = Splits(defaultdict(list), [])
    for some in by_folder.values():
        for split, path in by_split(some).items():
            add_list(splits, split, path, stems)
    return splits


def add_list(splits: Splits, split: str, path: Path, stems: Tails) -> None:
    splits.files.append(str(path))
    if not (lines := read_lines(path)) and split != "test":
        raise UserError(f"{path} is empty. List the images of its split, or remove it.")
    for line in lines:
        images = stems.closest(stem_parts(line))[1]
        if len(images) > 1:
            images = [name for name in images if split_in(name) == split] or images
            images = [name for name in images if _is_in_image_folder(name)] or images
        if len(images) > 1:
            raise UserError(
                f"{line!r} in {path} could be {images[0]} or {images[1]}. Add its folder, or move "
                "one of them away."
            )
        splits.images[split if images else "missing"] += images or [line]


def _place(folder: str) -> tuple[str, ...]:
    """Return what a folder of images and the folder of their labels have in common."""
    parts = (_ROLE.sub("", part.casefold()) for part in path_parts(folder))
    return tuple(
        part if part[-1].isdigit() else split_named(part) or part for part in parts if part
    )


def _split_of(folder: str) -> str:
    named = (split_named(_ROLE.sub("", part.casefold())) for part in path_parts(folder))
    return next(filter(None, named), UNSPLIT)


def _is_in_image_folder(name: str) -> bool:
    return not IMAGE_FOLDERS.isdisjoint(name.lower().split("/"))


def image_ids(names: list[str]) -> dict[str, Id]:
    """An image's id is its stem, as in ultralytics' results, or its path if stems repeat."""
    ids = {name: as_id(stem_parts(name)[-1]) for name in names}
    uses = Counter((_split_of(name.rpartition("/")[0]), key) for name, key in ids.items())
    return ids if max(uses.values(), default=1) == 1 else {name: name for name in names}


def _names_by_id(
    images: dict[str, list[LabelledImage]], listed: ClassList | None, is_numbered: bool
) -> dict[Id, str]:
    if listed:
        return dict(zip(listed.values, listed.names, strict=True))
    used = {a["name"] for some in images.values() for image in some for a in image.annotations}
    if is_numbered:
        return {number: str(number) for number in range(max(map(int, used), default=0) + 1)}
    return dict(enumerate(sorted_classes(used - PLACEHOLDERS), 1))
