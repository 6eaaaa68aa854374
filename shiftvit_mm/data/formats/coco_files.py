"""Find COCO annotation files, and index one by image and category."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from ...errors import UserError
from ..listing import is_litter
from ..source import UNSPLIT, Location, split_in, subfolders
from ..text import clean_name, read_json, some

_OTHER_TASKS = ("captions_", "image_info_", "panoptic_", "person_keypoints_", "stuff_")
_COCO_KEY = re.compile(rb'"(annotations|categories|category_id|file_name)"\s*:')
_PEEK_BYTES = 65536

Id = int | str


def find(root: Path) -> dict[str, Location]:
    files: dict[str, list[Path]] = defaultdict(list)
    for folder in (root, *subfolders(root)):
        for path in _coco_files_in(folder) + _coco_files_in(folder / "annotations"):
            if path not in files[split := split_in(str(path.relative_to(root)))]:
                files[split].append(path)
    if "train" in files:
        files.pop(UNSPLIT, None)
    elif UNSPLIT in files:
        files = {UNSPLIT: [path for paths in files.values() for path in paths]}
    for split, paths in files.items():
        if len(paths) > 1:
            raise UserError(
                f"{root} has several COCO files for {f'the {split}' if split else 'one'} split: "
                f"{some([str(path.relative_to(root)) for path in paths])}. Keep one for each "
                "split, with train or val in its name or folder."
            )
    return {split: Location(str(root), str(paths[0])) for split, paths in files.items()}


def _coco_files_in(folder: Path) -> list[Path]:
    names = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208  (folders can be huge)
    paths = [folder / name for name in names if name.lower().endswith(".json")]
    return sorted(filter(_looks_like_coco, paths))


def _looks_like_coco(path: Path) -> bool:
    if is_litter(path.name) or path.name.startswith(_OTHER_TASKS) or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            head = file.read(_PEEK_BYTES)
            file.seek(max(0, path.stat().st_size - _PEEK_BYTES))
            ends = (head + file.read()).replace(b"\0", b"")
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from error
    is_object = ends.find(b"{") >= 0 and b"[" not in ends.partition(b"{")[0]
    return is_object and bool(_COCO_KEY.search(ends))


def as_id(value: Any) -> Id:
    """Return one spelling of an id: 7, 7.0 and "7" are the same."""
    if type(value) is int:
        return value
    text = str(value).strip()
    return int(text.partition(".")[0]) if re.fullmatch(r"-?\d{1,30}(\.0*)?", text) else text


class CocoFile:
    """The images, categories and annotations of one file, by id."""

    def __init__(self, path: str) -> None:
        self.path = path
        content = read_json(path)
        try:
            self.images = self._by_id(content["images"], "image", "file_name")
            self.categories = self._by_id(content["categories"], "category", "name")
            self.annotations: dict[Id, list[dict[str, Any]]] = defaultdict(list)
            for annotation in content.get("annotations") or []:
                self.annotations[as_id(annotation["image_id"])].append(annotation)
            used = {annotation["category_id"] for annotation in content.get("annotations") or []}
        except (AttributeError, KeyError, TypeError) as error:
            fault = f"an entry lacks {error}" if isinstance(error, KeyError) else "it is malformed"
            raise UserError(
                f"{path} is not a COCO file: {fault}. It needs lists of `images` (id, file_name), "
                "`categories` (id, name) and `annotations` (image_id, category_id, bbox)."
            ) from error
        self.names = {key: clean_name(str(entry["name"])) for key, entry in self.categories.items()}
        self.used_ids = set(map(as_id, used))
        if unlisted := sorted(map(str, self.used_ids - self.names.keys())):
            raise UserError(
                f"{path} has objects of category id {some(unlisted)}, which its `categories` do "
                "not list. The numbering may be off by one: correct it, or list them."
            )

    def _by_id(self, entries: list[dict[str, Any]], kind: str, name_key: str) -> dict[Id, Any]:
        by_id: dict[Id, Any] = {}
        for entry in entries:
            first = by_id.setdefault(as_id(entry["id"]), entry)
            if first[name_key] != entry[name_key]:
                raise UserError(
                    f"{self.path} gives the {kind} id {entry['id']!r} to both {first[name_key]!r} "
                    f"and {entry[name_key]!r}. Give each its own id."
                )
        return by_id
