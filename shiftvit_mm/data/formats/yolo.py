"""YOLO text files, one for each image.

| Layout | Written by |
|---|---|
| `data.yaml`, `images/{train,val}/a.jpg`, `labels/{train,val}/a.txt` | ultralytics, CVAT |
| `data.yaml`, `{train,valid}/images/a.jpg`, `{train,valid}/labels/a.txt` | Roboflow |
| `obj.names`, `train.txt`, `obj_train_data/a.{jpg,txt}` | Darknet, CVAT |
| `classes.txt`, `images/a.jpg`, `labels/a.txt` | Label Studio |

Rows are boxes, outlines, oriented boxes (read as outlines) or poses (their boxes are read). An
image without a file has no objects. Paths in `data.yaml` are looked up beside it, whichever machine
they name, and its `download` is never run. The classes are its `names` or a class list, in their
order, or else the numbers.
"""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from ...errors import UserError
from ..class_lists import LIST_FILES, ClassList, read_class_list
from ..findings import Findings
from ..listing import file_names, image_names
from ..probes import is_file, is_folder
from ..source import Source, split_named
from ..text import MAX_CLASS_LIST_BYTES, clean_name, path_parts, peek, read_lines, read_text
from .coco_objects import are_fractions, from_polygons, from_rectangle
from .detection_corpus import DetectionCorpus
from .image_index import Tails
from .label_files import LabelFiles, Labels, Splits, add_list, read_split_lists
from .registry import Format, register_format

_MAX_FILE_BYTES = 16 * 2**20
_MAX_UNNAMED_CLASSES = 10_000
_DATASET_KEY = re.compile(rb"""(?m)(^|[{,])\s*["']?(names|nc)["']?\s*:""")
# A class and at least four numbers, of which the first is a fraction or all are apart by spaces.
_ROW = re.compile(
    rb"(?m)^[ \t]*\d+(\.0*(e\+00)?)?(([ \t]+[-+\d.,e]+){4,}|([,;] ?-?[01]?\.[-\de]+){4,})[ \t\r]*$"
)


def read(source: Source) -> DetectionCorpus:
    root = Path(source.root)
    settings = _settings(root)
    lists = [listed for path, keys in settings.items() if (listed := _names_in(path, keys))]
    if not lists:
        paths = [root / name for name in file_names(root, (*LIST_FILES, ".names"))]
        lists = [
            read_class_list(path)
            for path in paths
            if path.name.lower() in LIST_FILES or path.suffix == ".names"
        ]
    for other in lists[1:]:
        if other[1:3] != lists[0][1:3]:
            raise UserError(
                f"{lists[0].path} and {other.path} list different classes. Remove the wrong one, "
                "or pass the folder of one dataset."
            )
    listed = lists[0] if lists else None
    names = dict(zip(listed.values, listed.names, strict=True)) if listed else None
    is_pose = any("kpt_shape" in keys for keys in settings.values())
    return _FILES.read(
        source,
        partial(_parse, names=names, is_pose=is_pose),
        listed,
        is_numbered=True,
        other_files=map(str, [*settings, *(each.path for each in lists)]),
    )


def _settings(root: Path) -> dict[Path, dict[str, Any]]:
    """Return the content of the dataset files that lie nearest the top."""
    paths = [root / name for name in file_names(root, (".yaml", ".yml"))]
    paths = [
        path
        for path in paths
        if path.stem in ("data", "dataset") or _DATASET_KEY.search(peek(path, 65536))
    ]
    depth = min((len(path.parts) for path in paths), default=0)
    return {path: _read_yaml(path) for path in paths if len(path.parts) == depth}


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        # This loader builds only text, lists and dicts, and copies nothing for an alias or a
        # merge. It also leaves the classes `no` and `007` as they are spelt.
        content = yaml.load(read_text(path, MAX_CLASS_LIST_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} has no `names`. List the classes there, or remove the file.")
    return {key.lower(): value for key, value in content.items()}


def _names_in(path: Path, settings: dict[str, Any]) -> ClassList | None:
    if "names" not in settings:
        return None
    names = settings["names"]
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    is_valid = isinstance(names, dict) and all(
        re.fullmatch("[0-9]{1,9}", key) and isinstance(name, str) and name.strip()
        for key, name in names.items()
    )
    if not (names and is_valid):
        raise UserError(f"`names` in {path} must be a list of names, or lines of `NUMBER: name`.")
    if settings.get("nc", str(len(names))) != str(len(names)):
        raise UserError(f"{path} has {len(names)} `names`, and another `nc`. Correct one of them.")
    keys = sorted(names, key=int)
    return ClassList(path, [clean_name(names[key]) for key in keys], list(map(int, keys)), None)


def _listed_splits(root: Path, stems: Tails) -> Splits:
    splits = Splits(defaultdict(list), [])
    for path, settings in list(_settings(root).items())[:1]:
        for key, value in settings.items():
            entries = value if isinstance(value, list) else [value]
            for entry in entries if (split := split_named(key)) else []:
                where = isinstance(entry, str) and _resolve(entry, settings.get("path"), path)
                if where and is_file(where):
                    add_list(splits, split, where, stems)
                elif where:
                    folder = where.relative_to(root)
                    splits.images[split] += [(folder / n).as_posix() for n in image_names(where)]
                elif entry and split != "test" and entry not in ("null", "~"):
                    # The file was written for another arrangement, so the folders must tell.
                    return Splits({}, [])
    if splits.images:
        return splits
    lists = [root / name for name in file_names(root, ".txt") if name.count("/") < 2]
    return read_split_lists([path for path in lists if not _ROW.search(peek(path))], stems)


def _resolve(entry: str, base: Any, settings_file: Path) -> Path | None:
    """Find a path beside the dataset file. Most were written on another machine."""
    parts = path_parts(f"{base if isinstance(base, str) else ''}/{entry}")
    parts = [part for part in parts if part != ".."][-16:]
    # The last part alone would take `images` for `valid/images`.
    shortest = 1 if len(parts) < 2 or not split_named(parts[-2]) else 2
    tails = (parts[start:] for start in range(len(parts) - shortest + 1))
    paths = (settings_file.parent.joinpath(*tail) for tail in tails)
    return next((path for path in paths if is_file(path) or is_folder(path)), None)


def _parse(path: str, findings: Findings, names: dict[int, str] | None, is_pose: bool) -> Labels:
    annotations = []
    for line in read_lines(path, _MAX_FILE_BYTES):
        if line.startswith("#"):
            continue
        try:
            # A comma between digits, in a row that has spaces too, is a decimal comma.
            cells = re.split(r"[,;]?\s+" if len(line.split()) > 1 else "[,;]", line)
            number, *values = map(float, cells)
            name = _class_name(number, names)
            annotations.append(dict(_shape(values, is_pose), name=name, is_fraction=True))
        except ValueError as error:
            fault = error if isinstance(error, UserError) else "is not a row of numbers"
            raise UserError(
                f"In {path}, the line {line[:80]!r} {fault}. A row is `CLASS cx cy width height` "
                "or `CLASS x1 y1 x2 y2 x3 y3...`, in fractions of the image, with classes from 0."
            ) from error
    return Labels(annotations)


def _class_name(number: float, names: dict[int, str] | None) -> str:
    if not number.is_integer() or int(number) not in (names or range(_MAX_UNNAMED_CLASSES)):
        raise UserError("has a class that is not listed")
    return names[int(number)] if names else str(int(number))


def _shape(values: list[float], is_pose: bool) -> dict[str, Any]:
    # Keypoints follow the box, each with a visibility of 0, 1 or 2 if it has three numbers.
    flags = set(values[6::3])
    if is_pose or (len(values) % 3 == 1 and 2 in flags and flags <= {0, 1, 2}):
        values = values[:4]
    if len(values) < 4 or len(values) % 2:
        raise UserError(f"has {len(values)} numbers after its class")
    if not are_fractions(values):
        raise UserError("is not in fractions of the image")
    if len(values) > 4:
        return from_polygons([values])
    x, y, width, height = values
    return from_rectangle([x - width / 2, y - height / 2, width, height])


_FILES = LabelFiles(
    title="YOLO labels", suffix=".txt", sign=_ROW, listed_splits=_listed_splits, omits_empty=True
)

register_format(
    Format(
        name="yolo",
        task="detection",
        layout="YOLO: images/{train,val}/a.jpg with labels/{train,val}/a.txt and a data.yaml",
        find=_FILES.find,
        read=read,
        priority=1,
    )
)
