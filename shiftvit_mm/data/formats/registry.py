"""The formats that a dataset may have on disk."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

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
            `unused_files.finish`, which also counts the files that were left over.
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


def register_format(data_format: Format) -> None:
    """Make `--data` recognise a format. A config's `custom_imports` can name the module."""
    FORMATS[data_format.name] = data_format


def preferred(found: dict[Format, dict[str, Location]]) -> Format:
    """Choose among the formats of one folder, whose labels were often converted in place."""
    return max(found, key=lambda each: (len(found[each]), each.priority))
