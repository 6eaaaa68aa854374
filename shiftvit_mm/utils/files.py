"""Write files so that a reader, or a run killed midway, never leaves half of one."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import UserError


@contextmanager
def write_atomically(path: Path, *, sync: bool = True) -> Iterator[Path]:
    """Give a temporary path, which replaces `path` once the block ends without an error.

    Without `sync`, which is too slow for a file per image, a power cut may still lose the file.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        if sync:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1) + "\n")


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_figure(path: Path, figure: Any, dpi: float | None = None) -> None:
    with write_atomically(path) as partial:
        figure.savefig(partial, dpi=dpi)


def make_folder(folder: Path) -> None:
    """Make an output's folder before the work, so that a bad path costs no time."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make the folder {folder}: {error.strerror}.") from error
