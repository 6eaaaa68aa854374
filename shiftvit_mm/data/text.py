"""Read annotation files and class lists, and keep users' names as text."""

import csv
import json
import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import UserError, listed
from .images import StrPath
from .probes import distrust, watch

MAX_ANNOTATION_BYTES = 4 * 2**30
# For the labels of one image. labelme's hold the image too.
MAX_LABEL_FILE_BYTES = 128 * 2**20
MAX_CLASS_LIST_BYTES = 2**20


@contextmanager
def _opened(path: StrPath) -> Iterator[BinaryIO]:
    watch(path)
    try:
        with open(path, "rb") as file:  # noqa: PTH123  (a Path costs as much as this)
            yield file
    except OSError as error:
        distrust(path)
        raise UserError(f"{path} cannot be read: {error.strerror}.") from error


def read_bytes(path: StrPath, limit: int = MAX_ANNOTATION_BYTES) -> bytes:
    with _opened(path) as file:
        if os.fstat(file.fileno()).st_size > limit:
            size = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
            raise UserError(
                f"{path} is larger than {size}, the limit for a file of its kind. Use a part of it."
            )
        return file.read()


def read_text(path: StrPath, limit: int = MAX_ANNOTATION_BYTES) -> str:
    content = read_bytes(path, limit)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not Unicode text. Save it as UTF-8.") from error


def read_json(path: StrPath, limit: int = MAX_ANNOTATION_BYTES) -> Any:
    if not (text := read_text(path, limit)).strip():
        raise UserError(f"{path} is empty. Export it again.")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}). Export it again.") from error


def read_lines(path: StrPath, limit: int = MAX_ANNOTATION_BYTES) -> list[str]:
    """Return the lines that hold something, stripped."""
    return [line for line in map(str.strip, read_text(path, limit).splitlines()) if line]


def read_table(path: StrPath) -> list[list[str]]:
    """Return the rows of a CSV file that hold something, with their cells stripped."""
    lines = read_lines(path)
    delimiter = max(",;\t|", key="".join(lines[:1]).count)
    try:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in rows if any(row)]
    except csv.Error as error:
        raise UserError(f"{path} is not valid CSV ({error}). Export it again.") from error


def peek(path: StrPath, size: int = 4096) -> bytes:
    """Return both ends of a file, in which to look for ASCII words whatever its encoding."""
    watch(path)
    if not Path(path).is_file():
        return b""
    with _opened(path) as file:
        head = file.read(size)
        file.seek(max(len(head), os.fstat(file.fileno()).st_size - size))
        return (head + file.read()).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe").strip()


def clean_name(name: str) -> str:
    """Return one spelling of a name, whatever the system and locale that it came through."""
    if not name.isascii():
        name = name.encode("utf-8", "surrogateescape").decode("utf-8", "replace")
    return unicodedata.normalize("NFC", name).strip()


def path_parts(name: str) -> list[str]:
    """Split a path as any system may have written it into parts that can be compared."""
    parts = clean_name(name).replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".")]


def on_disk(name: str) -> str:
    """Spell a path from an annotation file as the file system knows it under any locale."""
    return os.fsdecode(name.replace("\\", "/").encode("utf-8", "surrogateescape"))


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def list_names(names: list[str], limit: int = 8) -> str:
    """List a few names for a message."""
    return listed(map(repr, names), limit)
