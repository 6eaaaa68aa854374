"""Check a dataset as training would, without a config."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..data.choices import asked_for, check_fit, decide
from ..data.formats import FORMATS
from ..data.images import StrPath
from ..data.reading import find_source, read_corpus
from ..data.report import make_report
from ..data.sheet import draw_sheet
from ..errors import UserError
from ..tasks import task_named
from ..utils.outputs import check_output_file


def check_data(
    folder: StrPath,
    *,
    task: str | None = None,
    sheet: StrPath | None = None,
    bands: Sequence[int] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Check a dataset as `train` would, and return the report as plain data.

    Among its keys are `task`, `classes`, `images` and `dropped`. A run saves it as `data.json`.

    Args:
        folder: The dataset's folder.
        task: The task to read it for, where it holds data for several.
        sheet: An image file to draw labelled samples into.
        bands: The three bands of multi-band images to read as red, green and blue, from 1.
        overwrite: Whether to replace `sheet` if it exists.

    Example:
        check_data("my_data")["classes"]
    """
    if sheet and Path(sheet).resolve().is_relative_to(Path(folder).expanduser().resolve()):
        raise UserError(f"{sheet} would become a part of the data. Put it outside {folder}.")
    if sheet:
        check_output_file(Path(sheet), overwrite)
    asked = asked_for(dict(bands=bands))
    notes: list[str] = []
    source = find_source(Path(folder), task and task_named(task).name, notes, val_only=False)
    spec, corpus = task_named(FORMATS[source.format].task).data, read_corpus(source)
    choices = decide(corpus, corpus.classes, spec.dataset.task_choices(corpus) | asked)
    check_fit(choices, corpus)
    notes += choices.describe(corpus, corpus.classes)
    if sheet:
        draw_sheet(spec, corpus, Path(sheet), choices)
    return make_report(spec, source, corpus, notes)
