"""Where a selection or an analysis goes, so that neither overwrites an earlier one."""

from itertools import count
from pathlib import Path

from ..errors import UserError


def result_file(work_dir: str | Path | None, default_name: str, file_name: str) -> Path:
    """`file_name` in `work_dir`, or else in a new `work_dirs/<default_name>`, `...-2` and so on."""
    if work_dir is None:
        names = (default_name if number == 1 else f"{default_name}-{number}" for number in count(1))
        work_dir = next(path for name in names if not (path := Path("work_dirs", name)).exists())
    if Path(work_dir, file_name).exists():
        raise UserError(f"{work_dir} already holds a {file_name}. Pass another --work-dir.")
    if Path(work_dir).is_file():
        raise UserError(f"{work_dir} is a file. Pass a folder as --work-dir.")
    return Path(work_dir, file_name)
