"""Read a file that names the classes."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from .listing import files_in
from .text import MAX_CLASS_LIST_BYTES, clean_name, list_names, read_lines

LIST_FILES = (
    *("classes.txt", "class_names.txt", "labelmap.txt", "label_colors.txt", "labels.txt"),
    *("classes.csv", "class_dict.csv", "obj.names", "classes.names", "_darknet.labels"),
)
_LONGEST_LINE = 500
_GAP = r"[\s,;:=|]+"
_NAME, _VALUE = r"(?P<name>.+?)", r"(?P<value>\d{1,5})(?:\.0+)?"
_COLOUR = rf"[(\[]?(?P<r>\d{{1,3}}){_GAP}(?P<g>\d{{1,3}}){_GAP}(?P<b>\d{{1,3}})[)\]]?"
_VALUE_FIRST, _VALUE_LAST = rf"{_VALUE}[.)]?{_GAP}(?:- )?{_NAME}", rf"{_NAME}{_GAP}{_VALUE}"
_FORMS = [
    rf"{_VALUE}{_GAP}(?P<name>\D.*?){_GAP}{_COLOUR}",
    rf"{_NAME}{_GAP}{_COLOUR}(:.*)?",
    rf"{_COLOUR}{_GAP}{_NAME}",
    _VALUE_FIRST,
    _VALUE_LAST,
]
_COMMENT = re.compile(r"#(?!\d|[0-9a-fA-F]{6}\b).*|//.*|__ignore__|[-=_*,;|\s]+|sep=.")
_TITLE = re.compile(
    r"(.*[\s_])?(classes|labels|categories|names)([\s,;].*)?|.*:|(class|label|category)[\s_]?name"
    r"|class|name",
    re.IGNORECASE,
)
_COLUMN_TITLE = re.compile(r"(\b|_)(id|idx|index|value|name|class|label|r|rgb|colou?r)(\b|_)", re.I)
_BACKGROUND = re.compile(r"_*background_*", re.IGNORECASE)

Row = dict[str, str]


class ClassList(NamedTuple):
    """`values` are the numbers that stand for the classes in masks or label files."""

    path: Path
    names: list[str]
    values: list[int]
    colours: list[list[int]] | None


def find_class_list(*folders: Path) -> ClassList | None:
    for folder in folders:
        files = {path.name.lower(): path for path in files_in(folder, LIST_FILES)}
        for name in LIST_FILES:
            if name in files:
                return read_class_list(files[name])
    return None


def read_class_list(path: Path) -> ClassList:
    lines = [re.sub(r"\s+", " ", line) for line in read_lines(path, MAX_CLASS_LIST_BYTES)]
    lines = [line.partition(" # ")[0] for line in lines if not _COMMENT.fullmatch(line)]
    lines = [line.replace('"', "").strip(",; ") for line in lines]
    if len(lines) == 1 and not re.search(r"\d", lines[0]):
        lines = re.split("[,;]", lines[0])
    if not lines:
        raise UserError(f"{path} is empty. Write one class name on each line, or remove it.")
    if len(longest := max(lines, key=len)) > _LONGEST_LINE:
        raise _unclear(path, longest[:40], f"has more than {_LONGEST_LINE} characters")
    rows = _table_rows(path, lines) or _bare_rows(path, lines)
    if "value" in rows[0]:
        rows.sort(key=lambda row: int(row["value"]))
    names = [clean_name(row["name"]) for row in rows]
    values = [int(row.get("value", index)) for index, row in enumerate(rows)]
    colours = [[int(row[channel]) for channel in "rgb"] for row in rows if "r" in row]
    for column in (names, values, colours):
        if repeated := [item for item, count in Counter(map(str, column)).items() if count > 1]:
            raise UserError(
                f"{path} lists {list_names(repeated)} twice. Give each class its own line."
            )
    return ClassList(path, names, values, colours or None)


def _table_rows(path: Path, lines: list[str]) -> list[Row]:
    """Return the rows if the classes come with values or colours, below any title and header."""
    for form in _FORMS:
        matches = [re.fullmatch(form, line) for line in lines]
        rows = [match.groupdict() for match in matches if match]
        if not rows or ("r" not in rows[0] and _numbers_are_in_names(form, rows, lines)):
            continue
        start = next(index for index, match in enumerate(matches) if match)
        has_header = start > 0 and _is_heading(lines[start - 1])
        odd = [line for line, match in zip(lines, matches, strict=True) if not match]
        odd = odd[start:] if has_header else odd
        if odd and (has_header or len(rows) > len(odd)):
            raise _unclear(path, odd[0], "is not in the form of the other lines")
        if not odd:
            if has_header and "r" not in rows[0] and len(re.split("[,;|]", lines[start - 1])) > 2:
                raise _unclear(path, lines[start - 1], "has more columns than a value and a name")
            return rows
    return []


def _numbers_are_in_names(form: str, rows: list[Row], lines: list[str]) -> bool:
    """They are in `10 yen` and `50 yen`, and in `route 66`."""
    values = {int(row["value"]) for row in rows}
    has_separators = all(re.search("[,;:=|]", line) for line in lines[-len(rows) :])
    if len({row["name"] for row in rows}) < len(rows):
        return not has_separators
    counts_up = 0 in values or (len(rows) > 1 and values == set(range(1, len(rows) + 1)))
    return form == _VALUE_LAST and not (has_separators or counts_up)


def _is_heading(line: str) -> bool:
    return bool(_TITLE.fullmatch(line) or _COLUMN_TITLE.search(line))


def _bare_rows(path: Path, lines: list[str]) -> list[Row]:
    first, *others = lines
    has_background_second = bool(others and _BACKGROUND.fullmatch(others[0]))
    if others and (_TITLE.fullmatch(first) or (has_background_second and _is_heading(first))):
        lines = others
    elif has_background_second and (" " in first or first[0].isupper() > others[0][0].isupper()):
        raise _unclear(path, first, "may be a title or class 0")
    return [dict(name=line) for line in lines]


def _unclear(path: Path, line: str, fault: str) -> UserError:
    return UserError(
        f"In {path}, the line {line!r} {fault}. Write every class as `VALUE name`, one to a line, "
        "and start other lines with #."
    )
