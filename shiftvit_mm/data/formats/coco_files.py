"""Find COCO annotation files, and index one by image and category."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal

from ...errors import UserError
from ..listing import files_in
from ..source import UNSPLIT, Location, plainest, split_in, subfolders
from ..text import clean_name, list_names, peek, read_json

_OTHER_TASKS = ("captions_", "image_info_", "panoptic_", "stuff_")
_KEYPOINTS = "person_keypoints_"
_COCO_KEY = re.compile(rb'"(category_id|file_name)"\s*:|"images"\s*:\s*\[\s*\]')
_COCO_NAME = re.compile(r"instances_.*|.*\.coco\.json")
_PEEK_BYTES = 65536

Id = int | str


def find(root: Path) -> dict[str, Location]:
    folders = [root, *subfolders(root)]
    folders += [path for folder in folders[1:] for path in _annotation_folders(folder)]
    kinds = {path: _kind(path) for folder in folders for path in _json_files(folder)}
    found = [path for path, kind in kinds.items() if kind == "coco"]
    # The keypoint files of COCO itself repeat a part of its instance files.
    found = [path for path in found if not path.name.startswith(_KEYPOINTS)] or found
    files: dict[str, list[Path]] = defaultdict(list)
    for path in found:
        files[split_in(str(path.relative_to(root)))].append(path)
    # A split whose file was emptied must be refused, and not replaced by a part of another.
    for path in (path for path, kind in kinds.items() if kind == "empty"):
        split = split_in(str(path.relative_to(root)))
        if _COCO_NAME.fullmatch(path.name) or (found and split_in(path.name)):
            files.setdefault(split, [path])
    files = {split: plainest(paths) for split, paths in files.items()}
    if "train" in files:
        files.pop(UNSPLIT, None)
    elif UNSPLIT in files:
        files = {UNSPLIT: [path for paths in files.values() for path in paths]}
    for split, paths in files.items():
        if len(paths) > 1:
            raise UserError(
                f"{root} has several COCO files for {f'the {split}' if split else 'one'} split: "
                f"{list_names([str(path.relative_to(root)) for path in paths])}. Keep one for each "
                "split, with train or val in its name or folder."
            )
    return {split: Location(str(root), str(paths[0])) for split, paths in files.items()}


def _annotation_folders(folder: Path) -> list[Path]:
    return [path for path in subfolders(folder) if path.name.lower() == "annotations"]


def _json_files(folder: Path) -> list[Path]:
    return [path for path in files_in(folder, ".json") if not path.name.startswith(_OTHER_TASKS)]


def _kind(path: Path) -> Literal["coco", "empty", "other"]:
    ends = peek(path, _PEEK_BYTES)
    if ends in (b"{}", b"[]") or not ends.startswith((b"{", b"[")):
        return "empty"
    is_coco = ends.startswith(b"{") and _COCO_KEY.search(ends) and b'"segments_info"' not in ends
    return "coco" if is_coco else "other"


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
        self.licences = content.get("licenses")
        self.used_ids = set(map(as_id, used))
        if unlisted := sorted(map(str, self.used_ids - self.names.keys())):
            raise UserError(
                f"{path} has objects of category id {list_names(unlisted)}, which its "
                "`categories` do not list. The numbering may be off by one: correct it, or list "
                "them."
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
