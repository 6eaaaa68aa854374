"""Find the images in a folder, without system litter or our own outputs."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..errors import UserError
from .images import StrPath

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
    return sorted(_walk(os.fspath(folder), "", ()))


def has_images(folder: StrPath) -> bool:
    return any(_walk(os.fspath(folder), "", ()))


def is_litter(name: str) -> bool:
    return name.startswith(".") or name in _LITTER


def is_our_output(folder: StrPath) -> bool:
    """Whether this is a work dir or a folder of predictions, which must not become a class."""

    def has(*names: str) -> bool:
        return any(Path(folder, name).exists() for name in names)

    return (has("train.log") and has("data.json")) or (
        has("overlays") and has("results.csv", "results.json")
    )


def _walk(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # A link back up the tree.
        return
    try:
        entries = os.scandir(folder)
    except OSError as error:
        raise UserError(f"The folder {folder} cannot be read: {error.strerror}.") from error
    with entries:
        for entry in entries:
            if is_litter(entry.name) or (entry.is_dir() and is_our_output(entry.path)):
                continue
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))
            elif entry.name.lower().endswith(IMAGE_SUFFIXES):
                yield prefix + entry.name
