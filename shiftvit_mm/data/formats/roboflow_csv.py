"""Roboflow's CSV for classification: `{train,valid}/` with the images and `_classes.csv`.

It has a column of file names, and one of 0 or 1 for each class. An image has one class. The classes
are the names, sorted.
"""

import re
from pathlib import Path

from ...errors import UserError
from ..corpus import Corpus
from ..findings import Findings
from ..probes import is_file
from ..source import UNSPLIT, Location, Source, by_split, subfolders
from ..text import clean_name, list_names, peek, read_table
from .class_folders import Entry, Key, fill_entries
from .detection_corpus import sorted_classes
from .image_index import ImageIndex
from .registry import Format, register_format

_TABLE = "_classes.csv"
_HEADER = re.compile(rb'\A"?file_?name\b', re.IGNORECASE)
# Roboflow's column for the images that have no class.
_UNLABELLED = "Unlabeled"


def find(root: Path) -> dict[str, Location]:
    folders = [path for path in (root, *subfolders(root)) if is_file(path / _TABLE)]
    if not any(_HEADER.search(peek(path / _TABLE)) for path in folders):
        return {}
    splits = {UNSPLIT: root} if root in folders else by_split(folders)
    return {split: Location(str(path), str(path / _TABLE)) for split, path in splits.items()}


def read(source: Source) -> Corpus:
    findings = {split: Findings(split) for split in source.locations}
    tables = {split: _table(where.labels) for split, where in source.locations.items()}
    classes = sorted_classes({name for rows in tables.values() for name in rows[0][1:]})
    classes = [name for name in classes if name != _UNLABELLED]
    entries = {s: _entries(w, tables[s], findings[s]) for s, w in source.needed.items()}
    corpus = Corpus(layout="Roboflow CSV", classes=classes)
    labels: dict[Key, int] = {name: label for label, name in enumerate(classes)}
    fill_entries(corpus, source, entries, labels, findings, [])
    return corpus


def _table(path: str) -> list[list[str]]:
    header, *rows = read_table(path) or [[]]
    while header and not header[-1]:
        header.pop()
    is_header = _HEADER.search("".join(header[:1]).encode("ascii", "replace"))
    if not (is_header and all(header) and len(set(header)) == len(header)):
        raise UserError(f"The first line of {path} must be `filename`, and then each class once.")
    for row in rows:
        flags = [cell.removesuffix(".0") for cell in row[1 : len(header)]]
        if len(row) < len(header) or any(row[len(header) :]) or not set(flags) <= {"0", "1"}:
            raise UserError(
                f"In {path}, the row of {row[0]!r} does not have 0 or 1 for each of the "
                f"{len(header) - 1} classes. Correct it."
            )
        row[1:] = flags
    return [list(map(clean_name, header)), *rows]


def _entries(location: Location, table: list[list[str]], findings: Findings) -> list[Entry]:
    header, *rows = table
    paths = ImageIndex(location.images).locate([row[0] for row in rows], location.labels)
    entries: dict[str, Key] = {}
    for row, path in zip(rows, paths, strict=True):
        names = [n for n, flag in zip(header, row, strict=True) if flag == "1" and n != _UNLABELLED]
        if path is None:
            findings.add("dropped", "listed images that are missing", row[0])
            continue
        if (earlier := entries.get(path)) and earlier not in names:
            names.append(str(earlier))
        if len(names) > 1:
            raise UserError(
                f"{location.labels} gives {row[0]!r} the classes {list_names(names)}. A classifier "
                "learns one class for each image: keep one, or remove such rows."
            )
        if not names:
            findings.add("dropped", "images without a class", path)
        entries[path] = names[0] if names else None
    return sorted(entries.items())


register_format(
    Format(
        name="roboflow_csv",
        task="classification",
        layout="Roboflow's CSV: {train,valid}/a.jpg with _classes.csv",
        find=find,
        read=read,
    )
)
