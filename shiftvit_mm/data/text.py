"""Read annotation files and class lists, and keep users' names as text."""

import json
import os
import unicodedata
from pathlib import Path
from typing import Any

from ..errors import UserError, listed
from .images import StrPath

MAX_ANNOTATION_BYTES = 4 * 2**30


def read_text(path: StrPath) -> str:
    try:
        if Path(path).stat().st_size > MAX_ANNOTATION_BYTES:
            raise UserError(
                f"{path} is larger than {MAX_ANNOTATION_BYTES >> 30} GiB, the limit for an "
                "annotation file. Use a part of it."
            )
        content = Path(path).read_bytes()
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not Unicode text. Save it as UTF-8.") from error


def read_json(path: StrPath) -> Any:
    try:
        return json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}). Export it again.") from error


def read_lines(path: StrPath) -> list[str]:
    """Return the lines that hold something, stripped."""
    return [line for line in map(str.strip, read_text(path).splitlines()) if line]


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


def some(names: list[str], limit: int = 8) -> str:
    """List a few names for a message."""
    return listed(map(repr, names), limit)
