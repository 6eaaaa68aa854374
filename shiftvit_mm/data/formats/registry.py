"""The formats that a dataset may have on disk."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...errors import UserError
from ..corpus import Corpus
from ..source import Location, Source


@dataclass(frozen=True, kw_only=True)
class Format:
    """One layout on disk.

    Args:
        name: Its name in a saved config, which must therefore never change.
        task: The task that its labels serve: "detection", "segmentation" or "classification".
        layout: A line that describes it to a user whose folder was not recognised.
        find: Returns the location of each split in a folder ("train", "val", "test", or `UNSPLIT`
            for a lone one), or nothing if the folder has another format.
        read: Reads and checks `source.needed`. Its last step is `Corpus.fill`, or
            `fill_and_count_unused`, which also counts the files that were left over.
            `CorpusBuilder.build` and `fill_entries` do that for you.
        is_fallback: Whether it is tried only when no other format matches.
        is_derived: Whether it converts another task's labels, and so is tried only on request.
        priority: Of two formats that hold the same splits, the higher is read.
    """

    name: str
    task: str
    layout: str
    find: Callable[[Path], dict[str, Location]]
    read: Callable[[Source], Corpus]
    is_fallback: bool = False
    is_derived: bool = False
    priority: int = 0


FORMATS: dict[str, Format] = {}


def formats_of(task: str | None) -> list[Format]:
    """Return those for one task, or for None all of them."""
    return [each for each in FORMATS.values() if task in (None, each.task)]


def register_format(data_format: Format) -> None:
    """Make `--data` recognise a format. A config's `custom_imports` can name the module."""
    FORMATS[data_format.name] = data_format


class Match(NamedTuple):
    format: Format
    root: Path
    splits: dict[str, Location]


def match_formats(formats: Iterable[Format], roots: Sequence[Path]) -> list[Match]:
    """Return the formats that occur in any of `roots`, the best first.

    Labels are often converted in place, so one format's refusal stands only if no other matches.
    """
    matches: list[Match] = []
    refusals = []
    for each in formats:
        try:
            found = (Match(each, root, splits) for root in roots if (splits := each.find(root)))
            matches += islice(found, 1)
        except UserError as error:
            refusals.append(error)
    if refusals and not matches:
        raise refusals[0]
    return sorted(matches, key=lambda match: (-len(match.splits), -match.format.priority))
