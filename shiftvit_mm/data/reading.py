"""Recognise a folder's format, and read a dataset in it."""

from functools import partial
from pathlib import Path

from ..errors import UserError
from .corpus import Corpus
from .formats import FORMATS
from .formats.registry import Match, formats_of, match_formats
from .formats.unsupported import refuse_unsupported
from .remembered import remembered
from .source import UNSPLIT, Source, split_named, subfolders

DEMO_HINT = "To try it on generated data, run `make demo` or `shiftvit-mm demo`."


def find_source(folder: Path, task: str | None, notes: list[str], *, val_only: bool) -> Source:
    """Return the dataset in `folder`, for `task` or for any. Remarks are added to `notes`."""
    root = folder.expanduser().absolute()
    if not root.is_dir():
        raise UserError(f"There is no folder {folder}. {expected_layouts(task)}")
    arguments = root, task, val_only
    source, remarks = remembered(partial(_recognise, folder, *arguments), *arguments)
    notes += remarks
    return source


def _recognise(
    folder: Path, root: Path, task: str | None, val_only: bool
) -> tuple[Source, list[str]]:
    found, notes = _matching_formats(root, task), []
    if not found:
        raise UserError(f"No labelled images were recognised in {folder}. {expected_layouts(task)}")
    tasks = sorted({match.format.task for match in found})
    if task and task not in tasks:
        raise UserError(
            f"{folder} holds {tasks[0]} data, but {task} data is needed. Use a {tasks[0]} config, "
            f"or other data. {expected_layouts(task)}"
        )
    if len(tasks) > 1:
        choices = " or ".join(f"--task {each}" for each in tasks)
        raise UserError(f"{folder} holds data for {' and '.join(tasks)}. Choose with {choices}.")
    data_format, root, splits = found[0]
    if others := " and ".join(match.format.name for match in found[1:]):
        notes.append(
            f"The {data_format.name} labels are read, and not the {others} labels. To use those, "
            "move these away."
        )
    # A split's own folder, such as DIR/test, is all for scoring.
    if val_only and splits.keys() == {UNSPLIT} and split_named(root.name) in ("val", "test"):
        splits = {"val": splits[UNSPLIT]}
    source = Source.from_splits(data_format.name, root, splits, val_only=val_only)
    if "test" in splits and splits["test"] not in source.locations.values():
        notes.append("The test split is not used, since there is a validation split.")
    return source, notes


def _matching_formats(root: Path, task: str | None) -> list[Match]:
    """Try the task's own formats, then other tasks', and guess only where no labels were seen."""
    roots = [root]
    # Archives unpack into a folder of their own, as VOCdevkit/VOC2012 does.
    while len(roots) < 3 and len(inner := subfolders(roots[-1])) == 1:
        roots += inner
    plain = [each for each in FORMATS.values() if not (each.is_fallback or each.is_derived)]
    for formats in (
        [each for each in plain if each.task == task],
        [each for each in FORMATS.values() if each.is_derived and each.task == task],
        [each for each in plain if each.task != task],
    ):
        if found := match_formats(formats, roots):
            return found
    refuse_unsupported(root)
    return match_formats((each for each in FORMATS.values() if each.is_fallback), roots)


def expected_layouts(task: str | None) -> str:
    layouts = "".join(f"\n  {each.task}: {each.layout}" for each in formats_of(task))
    return f"Expected for{layouts}\n{DEMO_HINT}"


def missing_data(task: str, path: str) -> UserError:
    return UserError(
        f"The config's dataset is missing: there is no {path}. Put it there, or pass --data DIR. "
        f"{expected_layouts(task)}"
    )


def read_corpus(source: Source) -> Corpus:
    """Read and check a dataset."""
    if source.format not in FORMATS:
        raise UserError(
            f"There is no data format {source.format!r}. List its module in custom_imports."
        )
    data_format = FORMATS[source.format]
    for location in source.needed.values():
        for path in filter(None, (location.labels, location.images, location.listing)):
            if not Path(path).exists():
                raise missing_data(data_format.task, path)
    return remembered(partial(data_format.read, source), source.identity)
