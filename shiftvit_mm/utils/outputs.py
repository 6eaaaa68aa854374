"""The one rule for writing: no file is replaced unasked, and in a folder only our own."""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from os import PathLike
from pathlib import Path
from types import MappingProxyType

from ..errors import UserError
from .files import make_folder, write_json

DEFAULT_ROOT = Path("work_dirs")
RUN_MARK = "run.json"
# The checksum of each file that a command wrote into the folder. An edited file is the user's.
LEDGER = ".shiftvit_mm.json"


def is_run(folder: str | PathLike[str]) -> bool:
    """Whether `train` has made this folder its work dir."""
    if "shiftvit_mm" in read_record(Path(folder, RUN_MARK)):
        return True
    # Format 1 had no mark.
    if not Path(folder, "train.log").exists():
        return False
    if {"task", "classes", "images"} <= read_record(Path(folder, "data.json")).keys():
        return True
    last = Path(folder, "last.pth")
    return last.is_file() and b"shiftvit_mm" in _head(last)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def read_record(path: Path) -> dict:
    """Return the content of a mark or a ledger. Anything else in its place counts as empty."""
    with suppress(OSError, ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}


def numbered_folders(name: str) -> Iterator[Path]:
    """Yield `work_dirs/NAME`, `work_dirs/NAME-2`, and so on."""
    return (DEFAULT_ROOT / (name if number == 1 else f"{name}-{number}") for number in count(1))


def new_folder(name: str) -> Path:
    """Make the first of `numbered_folders` that no one, not even a process beside us, has made."""
    make_folder(DEFAULT_ROOT)
    folders = numbered_folders(name)
    while True:
        with suppress(FileExistsError):
            (folder := next(folders)).mkdir()
            return folder


def check_output_file(path: Path, overwrite: bool) -> None:
    """Refuse, before the work, a named file that exists or cannot be written."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file.")
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists already. Name another file, or pass --overwrite.")
    make_folder(path.parent)


@contextmanager
def output_folder(
    folder: str | PathLike[str] | None,
    names: Sequence[str],
    overwrite: bool,
    default_name: str = "",
    replaces: Callable[[Path], bool] = lambda path: True,
) -> Iterator[Path]:
    """Check before the work that a command may write its outputs, and record them after it.

    Args:
        folder: The user's choice. None makes a new one in `work_dirs/`.
        names: The files and subfolders that the command writes there.
        overwrite: Whether our earlier outputs may be replaced.
        default_name: The name of a new folder.
        replaces: Whether the command would write this file, in a subfolder that is ours.
    """
    is_new = not folder or not Path(folder).expanduser().exists()
    root = Path(folder).expanduser() if folder else new_folder(default_name)
    make_folder(root)
    ledger, before = read_record(root / LEDGER), _list_files(root, names)
    theirs = [name for name in before if ledger.get(name) != _checksum(root / name)]
    our_subfolders = {name.partition("/")[0] for name in ledger if "/" in name}
    for name in theirs:
        if name.partition("/")[0] not in our_subfolders or replaces(Path(name)):
            raise UserError(
                f"{root / name} is not a file that shiftvit_mm wrote, or has been edited since, so "
                "it is never replaced. Choose another folder, or move it away."
            )
    if before and not overwrite:
        raise UserError(
            f"{root / min(before).partition('/')[0]} exists already. Choose another folder, or "
            "pass --overwrite."
        )
    try:
        yield root
    finally:
        record_outputs(root, names, before)
        if is_new and not any(root.iterdir()):
            root.rmdir()


def record_outputs(
    root: Path, names: Sequence[str], before: Mapping[str, object] = MappingProxyType({})
) -> None:
    """Enter the files at or under `names` in the ledger, less those that are as `before`."""
    files = _list_files(root, names)
    if written := {n: _checksum(root / n) for n in files if files[n] != before.get(n)}:
        write_json(root / LEDGER, read_record(root / LEDGER) | written)


def _list_files(root: Path, names: Sequence[str]) -> dict[str, tuple[int, int]]:
    """Map each file at or under `names` to what changes when it is written again."""
    paths = (path for name in names for path in (root / name, *(root / name).rglob("*")))
    stats = {path.relative_to(root).as_posix(): path.stat() for path in paths if path.is_file()}
    return {name: (stat.st_ino, stat.st_mtime_ns) for name, stat in stats.items()}


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum
