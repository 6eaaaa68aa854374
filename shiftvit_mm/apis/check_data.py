"""Check a dataset as training would, without a config."""

from pathlib import Path
from typing import Any

from ..data.images import StrPath
from ..data.prepare import source_in
from ..data.reading import read_corpus
from ..data.report import make_report
from ..data.sheet import draw_sheet
from ..errors import UserError
from ..tasks import Task


def check_data(
    folder: StrPath, *, task: Task | None = None, sheet: StrPath | None = None
) -> dict[str, Any]:
    """Return the report on `folder` as plain data, and draw labelled samples into `sheet`."""
    if sheet and Path(sheet).resolve().is_relative_to(Path(folder).expanduser().resolve()):
        raise UserError(f"{sheet} would become a part of the data. Put it outside {folder}.")
    notes: list[str] = []
    task, source = source_in(Path(folder), task, notes, val_only=False)
    corpus = read_corpus(task, source)
    if sheet:
        draw_sheet(task, corpus, Path(sheet))
    return make_report(task, source, corpus, notes)
