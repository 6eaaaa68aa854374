"""Class lists: read them, match them by name, colour them."""

import colorsys
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from .corpus import Corpus
from .text import clean_name, read_lines, some

BINARY_CLASSES = ["background", "foreground"]
_LIST_FILES = ("classes.txt", "class_names.txt", "labelmap.txt", "label_colors.txt", "labels.txt")
_COLOUR = r"(?P<r>\d{1,3})[\s,]+(?P<g>\d{1,3})[\s,]+(?P<b>\d{1,3})"
_LINE_FORMS = [
    re.compile(rf"(?P<name>.+?)[\s,:]+{_COLOUR}(:.*)?"),
    re.compile(rf"{_COLOUR}[\s,:]+(?P<name>.+)"),
    re.compile(r"(?P<value>\d{1,5})[\s,:]+(?P<name>.+)"),
    re.compile(r"(?P<name>.+)"),
]
_GOLDEN_RATIO = 0.618034


class ClassList(NamedTuple):
    """`values` are the numbers that stand for the classes in masks or label files."""

    path: Path
    names: list[str]
    values: list[int]
    colours: list[list[int]] | None


def find_class_list(*folders: Path) -> ClassList | None:
    paths = (folder / name for folder in folders for name in _LIST_FILES)
    return next((_read_class_list(path) for path in paths if path.is_file()), None)


def _read_class_list(path: Path) -> ClassList:
    lines = [line for line in read_lines(path) if not re.match(r"# |__ignore__$", line)]
    if not lines:
        raise UserError(f"{path} is empty. Write one class name on each line, or remove it.")
    form = next(form for form in _LINE_FORMS if all(map(form.fullmatch, lines)))
    rows = [match.groupdict() for match in map(form.fullmatch, lines) if match]
    names = [clean_name(row["name"]) for row in rows]
    values = [int(row.get("value", index)) for index, row in enumerate(rows)]
    colours = [[int(row[channel]) for channel in "rgb"] for row in rows if "r" in row]
    for column in (names, values, colours):
        if repeated := [item for item, count in Counter(map(str, column)).items() if count > 1]:
            raise UserError(f"{path} lists {some(repeated)} twice. Give each class its own line.")
    return ClassList(path, names, values, colours or None)


def check_stated(corpus: Corpus, stated: Sequence[str]) -> None:
    """Refuse a config's class list unless it is the data's, in any order."""
    only_stated = [name for name in stated if clean_name(name) not in corpus.classes]
    only_found = [name for name in corpus.classes if name not in map(clean_name, stated)]
    if corpus.standard:  # A part of a public dataset may be stated by the classes that it uses.
        used = {corpus.classes[label] for label in corpus.used_labels}
        only_found = [name for name in only_found if name in used]
    if not corpus.named or not (only_stated or only_found):
        return
    raise UserError(
        "The config's class list differs from the data's.\n"
        f"  only in the config: {some(only_stated) or 'none'}\n"
        f"  only in the data: {some(only_found) or 'none'}\n"
        "Correct the list or remove it: classes are read from the data."
    )


def match_labels(corpus: Corpus, classes: Sequence[str]) -> list[int]:
    """Return each of the data's classes as an index into `classes`; -1 if absent and unused."""
    wanted = [clean_name(name) for name in classes]
    if wanted == corpus.classes:  # ImageNet has two classes of one name.
        return list(range(len(wanted)))
    if _matches_by_number(corpus, wanted):
        labels = [label if label < len(wanted) else -1 for label in range(len(corpus.classes))]
    else:
        index = {name: label for label, name in enumerate(wanted)}
        labels = [index.get(name, -1) for name in corpus.classes]
    if unknown := [corpus.classes[label] for label in corpus.used_labels if labels[label] < 0]:
        raise UserError(
            f"The data has classes that the model lacks: {some(unknown)}. The model has "
            f"{some(wanted)}. Spell the names alike, or train on this data."
        )
    return labels


def _matches_by_number(corpus: Corpus, wanted: list[str]) -> bool:
    """Tell whether the data has bare labels, to which the model's classes give names."""
    if corpus.named or corpus.classes == BINARY_CLASSES:
        return not corpus.named and len(wanted) == 2
    is_numbered = corpus.classes == [str(label) for label in range(len(corpus.classes))]
    return is_numbered and not all(map(str.isdigit, wanted))


def palette_for(corpus: Corpus, classes: Sequence[str]) -> list[list[int]]:
    """Keep the data's own colours, where it has any."""
    own = dict(zip(corpus.classes, corpus.palette or [], strict=False))
    return [own.get(name) or spaced_colour(label) for label, name in enumerate(classes)]


def spaced_colour(label: int) -> list[int]:
    """Neighbouring labels get hues that lie far apart."""
    shade = (0.95, 0.75, 0.6)[label // 8 % 3]
    return [round(255 * c) for c in colorsys.hsv_to_rgb(label * _GOLDEN_RATIO % 1, 0.75, shade)]
