"""The rows that every log gets, in their order."""

from typing import NamedTuple

from ..work_dir.history import History


class Row(NamedTuple):
    """The means of a logging interval, or the scores of a validation."""

    step: int
    is_validation: bool
    values: dict[str, float]

    @property
    def position(self) -> list[int]:
        """Its place in the run. A step is logged before it is validated."""
        return [self.step, self.is_validation]


def rows_of(history: History) -> list[Row]:
    rows = (
        Row(int(entry["step"]), is_validation, {k: v for k, v in entry.items() if k != "step"})
        for is_validation, entries in ((False, history.training), (True, history.validation))
        for entry in entries
    )
    return sorted(rows, key=lambda row: row.position)
