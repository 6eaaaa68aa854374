"""`scalars.json`: one JSON object a line, which each library's `analyze_logs.py` reads."""

import json
from collections.abc import Iterable
from pathlib import Path

from ...compat.library_tools import EPOCHS_DONE
from ...utils.files import write_text
from .rows import Row


class ScalarsFile:
    """Starts the file anew, so that it holds nothing past the checkpoint that a run resumes.

    Args:
        path: The file.
        steps_per_epoch: Of the run.
        earlier: The rows up to that checkpoint.
    """

    def __init__(self, path: Path, steps_per_epoch: int, earlier: Iterable[Row]) -> None:
        self._path, self._steps_per_epoch = path, steps_per_epoch
        self._validated: set[int] = set()
        write_text(path, "".join(map(self._line, earlier)))

    def add(self, row: Row) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(self._line(row))

    def _line(self, row: Row) -> str:
        if not row.is_validation:
            # The tools take every row to have a loss. An interval of skipped steps has none.
            is_whole = "loss" in row.values
            return json.dumps({**row.values, "step": row.step}) + "\n" if is_whole else ""
        if row.step in self._validated:
            return ""
        self._validated.add(row.step)
        # mmdet tells a validation by a first key with a slash. It files the rows that follow under
        # `epoch`, from 1, and needs one validation under each.
        progress = {EPOCHS_DONE: row.step / self._steps_per_epoch}
        place = {"step": row.step, "epoch": len(self._validated) + 1}
        return json.dumps(progress | row.values | place) + "\n"
