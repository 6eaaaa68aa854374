"""Choose and lock a run's folder, so that it overwrites neither another run nor a user's file."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile

import filelock
from mmengine.dist import broadcast_object_list, is_main_process

from ...errors import UserError
from ...utils.files import make_folder
from ...utils.outputs import (
    DEFAULT_ROOT,
    RUN_MARK,
    is_run,
    numbered_folders,
    record_outputs,
)

# A killed run's loader workers can hold its lock for a few seconds more.
_LOCK_SECONDS = 10.0
_CHECKPOINTS = ("last.pth", "checkpoints")
BEST_ANALYSIS = "best_analysis.json"
_RESULTS = (
    *("best.pth", BEST_ANALYSIS, "slim.pth", "slim.py"),
    *("metrics.json", "report.html", "report.json"),
)
# A run that ends before its first checkpoint leaves only these, and may start again over them.
_RECORDS = (
    RUN_MARK,
    "config.py",
    "data.json",
    "history.json",
    "scalars.json",
    "vis_data",
    "curves.png",
    "samples",
    "report.html",
    "report.json",
)


def broadcast_path(folder: Path | None) -> Path:
    """Return the first process's `folder` in every process, whatever its current directory."""
    choice = [folder and folder.absolute()]
    broadcast_object_list(choice)
    return folder or Path(str(choice[0]))


@contextmanager
def lock_work_dir(
    given: str | Path | None, name: str, resume: bool, is_same_run: Callable[[Path], bool]
) -> Iterator[Path]:
    """Yield a folder that is held for one training run.

    Args:
        given: The user's choice. None takes one of `work_dirs/NAME`, `NAME-2` and so on.
        name: That name.
        resume: Whether the folder may hold a run.
        is_same_run: Whether the run in one of those folders is the one to resume.
    """
    with ExitStack() as stack:
        folder = None
        if is_main_process():
            runs = filter(is_same_run, _numbered_runs(name)) if resume else iter(())
            if folder := Path(given).expanduser() if given else next(runs, None):
                stack.enter_context(_lock(folder, _LOCK_SECONDS))
                check_contents(folder, resume)
                if is_run(folder) and not (folder / RUN_MARK).exists():  # Format 1 had no ledger.
                    record_outputs(folder / "samples", ["."])
            else:
                folder = _lock_unused(name, stack)
        yield broadcast_path(folder)


def _number(folder: Path, name: str) -> int:
    match = re.fullmatch(rf"{re.escape(name)}(?:-(\d+))?", folder.name)
    return int(match[1] or 1) if match else 0


def _numbered_runs(name: str) -> list[Path]:
    """The newest comes first."""
    runs = [folder for folder in DEFAULT_ROOT.glob("*") if _number(folder, name) and is_run(folder)]
    return sorted(runs, key=lambda folder: _number(folder, name), reverse=True)


def _lock_unused(name: str, stack: ExitStack) -> Path:
    newest = max((_number(folder, name) for folder in _numbered_runs(name)), default=0)
    folders = islice(numbered_folders(name), newest, None)
    while True:
        folder = next(folders)
        if folder.is_file() or _present(folder, *_CHECKPOINTS, *_RESULTS, *_RECORDS):
            continue
        try:
            stack.enter_context(_lock(folder, 0))
        except _LockedError:
            continue
        return folder


def check_contents(folder: Path, resume: bool) -> None:
    """Refuse a folder in which a run would replace anything but its own files."""
    checkpoints, results = _present(folder, *_CHECKPOINTS), _present(folder, *_RESULTS)
    if (folder / "last_checkpoint").exists():
        raise UserError(
            f"{folder} holds a run of the library's own train.py. Resume it with that script, "
            "through `shiftvit-mm run`, or start from its weights with --pretrained."
        )
    if not is_run(folder):
        # A checkpoint on its own can be resumed: reading it shows whether it is ours.
        theirs = _present(folder, *_RECORDS, *_RESULTS, *() if resume else _CHECKPOINTS)
        if theirs:
            raise UserError(f"A run would overwrite {theirs[0]}. Pass another --work-dir.")
    elif checkpoints and not resume:
        raise UserError(
            f"{folder} already holds a run. Pass --resume to continue it, or another --work-dir."
        )
    elif results and not checkpoints:
        raise UserError(
            f"{folder} holds a run's results but no last.pth to resume, and a new run would "
            f"overwrite {results[0]}. Pass another --work-dir."
        )


def _present(folder: Path, *names: str) -> list[Path]:
    """Those of the files, and of the subfolders with any content, that exist."""
    paths = (folder / name for name in names)
    return [path for path in paths if path.is_file() or any(path.glob("*"))]


class _LockedError(UserError):
    pass


@contextmanager
def _lock(folder: Path, timeout: float) -> Iterator[None]:
    is_new = not folder.exists()
    make_folder(folder)
    lock: filelock.BaseFileLock
    if _has_file_locks(folder):
        lock = filelock.FileLock(folder / ".lock", timeout=timeout)
    else:  # The holder renews a lease, so that a killed one lapses, on any machine.
        lock = filelock.SoftFileLease(
            folder / ".lease", lease_duration=_LOCK_SECONDS, timeout=2 * timeout
        )
    try:
        lock.acquire()
    except filelock.Timeout:
        raise _LockedError(
            f"Another run is using {folder}. Stop it, or pass another --work-dir."
        ) from None
    try:
        yield
    finally:
        lock.release()
        if is_new and {path.name for path in folder.iterdir()} <= {".lock"}:
            shutil.rmtree(folder)  # The run was refused before it began.


def _has_file_locks(folder: Path) -> bool:
    """Lustre and NFS can be mounted without `flock`."""
    if os.name != "posix":
        return True
    import fcntl

    with TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True
