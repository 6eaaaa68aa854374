"""Find the files in a folder, without system litter or our own outputs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from ..errors import UserError
from ..utils.outputs import is_run
from .images import StrPath

# Some, such as HEIC, need a decoder that may be missing. They are then named, not passed over.
IMAGE_SUFFIXES = (
    *(".apng", ".avif", ".bmp", ".dib", ".gif", ".heic", ".heif", ".j2k", ".jfif", ".jp2", ".jpe"),
    *(".jpeg", ".jpg", ".jxl", ".mpo", ".pbm", ".pfm", ".pgm", ".png", ".pnm", ".ppm", ".qoi"),
    *(".tga", ".tif", ".tiff", ".webp"),
)
IMAGE_FOLDERS = {"images", "image", "imgs", "img", "img_dir", "jpegimages"}
_LITTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "work_dirs"}
_listings: ContextVar[dict[str, list[str]] | None] = ContextVar("listings", default=None)


def list_images(folder: StrPath) -> list[Path]:
    """Return the images at any depth under `folder`, sorted, without system litter."""
    return [Path(folder, name) for name in image_names(folder)]


def image_names(folder: StrPath) -> list[str]:
    """As `list_images`, but as '/'-separated names relative to `folder`."""
    return list(filter(is_image, file_names(folder)))


def file_names(folder: StrPath, suffix: str | tuple[str, ...] = "") -> list[str]:
    """Return the files at any depth whose names end in `suffix`, in any letter case."""
    listings, key = _listings.get(), os.fspath(folder)
    if listings is None:
        listings = {}
    if key not in listings:
        listings[key] = sorted(_walk(key, "", ()))
    return [name for name in listings[key] if name.lower().endswith(suffix)]


@contextmanager
def cached_listings() -> Iterator[None]:
    """List each folder once, however many formats look at it."""
    token = _listings.set({})
    try:
        yield
    finally:
        _listings.reset(token)


def has_images(folder: StrPath) -> bool:
    return first_image(folder) is not None


def first_image(folder: StrPath) -> str | None:
    return next(filter(is_image, _walk(os.fspath(folder), "", ())), None)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_litter(name: str) -> bool:
    return name.startswith(".") or name in _LITTER


def is_our_output(folder: StrPath) -> bool:
    """Whether this is a work dir or a folder of predictions, which must not become a class."""

    def has(*names: str) -> bool:
        return any(Path(folder, name).exists() for name in names)

    return is_run(folder) or (has("overlays") and has("results.csv", "results.json"))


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
            else:
                yield prefix + entry.name
