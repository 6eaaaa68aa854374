"""Find the files in a folder, without system litter or our own outputs."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..utils.outputs import is_run
from .images import StrPath
from .probes import probe

# Some, such as HEIC, need a decoder that may be missing. They are then named, not passed over.
IMAGE_SUFFIXES = (
    *(".apng", ".avif", ".bmp", ".dib", ".gif", ".heic", ".heif", ".j2k", ".jfif", ".jp2", ".jpe"),
    *(".jpeg", ".jpg", ".jxl", ".mpo", ".pbm", ".pfm", ".pgm", ".png", ".pnm", ".ppm", ".qoi"),
    *(".tga", ".tif", ".tiff", ".webp"),
)
IMAGE_FOLDERS = {"images", "image", "imgs", "img", "img_dir", "jpegimages"}
_LITTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "work_dirs"}


def list_images(folder: StrPath) -> list[Path]:
    """Return the images at any depth under `folder`, sorted, without system litter."""
    return [Path(folder, name) for name in image_names(folder)]


def image_names(folder: StrPath) -> list[str]:
    """As `list_images`, but as '/'-separated names relative to `folder`."""
    return list(filter(is_image, file_names(folder)))


def file_names(folder: StrPath, suffix: str | tuple[str, ...] = "") -> list[str]:
    """Return the files at any depth whose names end in `suffix`, in any letter case."""
    return [name for name in _all_files(folder) if name.lower().endswith(suffix)]


@probe
def _all_files(folder: str) -> list[str]:
    return sorted(_walk(folder, "", ()))


@probe
def folder_names(folder: str) -> list[str]:
    """Return the folders that lie directly in `folder`."""
    with _scan(folder) as entries:
        names = [entry.name for entry in entries if entry.is_dir()]
    return [n for n in sorted(names) if not (is_litter(n) or is_our_output(Path(folder, n)))]


def files_in(folder: Path, suffix: str | tuple[str, ...]) -> list[Path]:
    """As `file_names`, for the files that lie directly in a folder that may not exist."""
    return [folder / name for name in _own_files(folder) if name.lower().endswith(suffix)]


@probe
def _own_files(folder: str) -> list[str]:
    if not Path(folder).is_dir():
        return []
    with _scan(folder) as entries:
        return sorted(e.name for e in entries if not (e.is_dir() or is_litter(e.name)))


def has_images(folder: StrPath) -> bool:
    return first_image(folder) is not None


@probe
def first_image(folder: str) -> str | None:
    return next(filter(is_image, _walk(folder, "", ())), None)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_litter(name: str) -> bool:
    return name.startswith(".") or name in _LITTER


def is_our_output(folder: StrPath) -> bool:
    """Whether this is a work dir or a folder of predictions, which must not become a class."""

    def has(*names: str) -> bool:
        return any(Path(folder, name).exists() for name in names)

    return is_run(folder) or (has("overlays") and has("results.csv", "results.json"))


def _scan(folder: str) -> Any:
    try:
        return os.scandir(folder)
    except OSError as error:
        raise UserError(f"The folder {folder} cannot be read: {error.strerror}.") from error


def _walk(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # A link back up the tree.
        return
    with _scan(folder) as entries:
        for entry in entries:
            if is_litter(entry.name) or (entry.is_dir() and is_our_output(entry.path)):
                continue
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))
            else:
                yield prefix + entry.name
