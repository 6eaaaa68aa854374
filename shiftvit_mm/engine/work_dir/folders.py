"""Choose a run's folder so that no run overwrites another."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout
from mmengine.dist import broadcast_object_list, is_main_process

from ...errors import UserError

_ROOT = Path("work_dirs")
# A killed run's loader workers can hold its lock for a few seconds more.
_LOCK_SECONDS = 10
_OUTPUTS = ("config.py", "data.json", "metrics.json", "history.json", "curves.png", "samples")


def holds_a_run(folder: Path) -> bool:
    return any(folder.glob("*.pth")) or any(folder.glob("checkpoints/*.pth"))


def numbered_folder(name: str, *, latest: bool = False) -> Path:
    """A new `work_dirs/<name>`, `<name>-2`, ..., or with `latest` the last of them in use."""
    pattern = re.compile(rf"{re.escape(name)}(?:-(\d+))?")
    in_use = [
        int(match[1] or 1)
        for folder in _ROOT.glob("*")
        if (match := pattern.fullmatch(folder.name)) and _is_in_use(folder)
    ]
    number = max(in_use, default=1) if latest else max(in_use, default=0) + 1
    return _numbered(name, number)


def require_unused(folder: str | Path | None, file_name: str) -> None:
    """Refuse, before the work, a folder that is given and already holds its result."""
    if folder and Path(folder, file_name).exists():
        raise UserError(f"{folder} already holds a {file_name}. Choose another folder.")
    if folder and Path(folder).is_file():
        raise UserError(f"{folder} is a file. Give a folder for the results.")


def results_folder(folder: str | Path | None, default_name: str) -> Path:
    """`folder` or a new one. Ask just before writing, or a run beside this one may take it."""
    folders = (_numbered(default_name, number) for number in count(1))
    return Path(folder or next(path for path in folders if not path.exists()))


def _numbered(name: str, number: int) -> Path:
    return _ROOT / (name if number == 1 else f"{name}-{number}")


def broadcast_path(folder: Path) -> Path:
    """Return the first process's `folder` in every process."""
    choice = [folder]
    broadcast_object_list(choice)
    return choice[0]


@contextmanager
def lock_work_dir(folder: Path, *, resume: bool) -> Iterator[None]:
    """Hold `folder` for one training run."""
    if not resume and holds_a_run(folder):
        raise UserError(
            f"{folder} already holds a run. Pass --resume to continue it, or another --work-dir."
        )
    with ExitStack() as stack:
        if is_main_process():
            theirs = [name for name in _OUTPUTS if (folder / name).exists()]
            if theirs and not (folder / "train.log").exists():
                raise UserError(
                    f"A run would overwrite {folder / theirs[0]}. Pass another --work-dir."
                )
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(folder / ".lock", timeout=_LOCK_SECONDS))
            except Timeout:
                raise UserError(
                    f"Another run is using {folder}. Stop it, or pass another --work-dir."
                ) from None
        yield


def _is_in_use(folder: Path) -> bool:
    if holds_a_run(folder) or (folder / "metrics.json").exists():
        return True
    try:
        with FileLock(folder / ".lock", timeout=0):
            return False
    except Timeout:
        return True
