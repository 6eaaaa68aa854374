"""Check and read image files, by the same rules for training and prediction."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from ..errors import UserError

MAX_PIXELS = 250_000_000
# A file that ends as its format must is whole, which spares decoding it.
_ENDINGS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}

# Pillow's own limit lies below the photos of today's phones.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

StrPath = str | os.PathLike[str]


class UnreadableImageError(UserError):
    """An image file cannot be decoded, or is not the one that was checked."""

    def __init__(self, path: StrPath, problem: str) -> None:
        super().__init__(path, problem)
        self.path = os.fspath(path)

    def __str__(self) -> str:
        return "{} {}".format(*self.args)


class Header(NamedTuple):
    """The stored size of an image, and the EXIF orientation that turns it upright."""

    width: int
    height: int
    orientation: int

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.height, self.width) if self.orientation > 4 else (self.width, self.height)


def read_image(path: StrPath) -> np.ndarray:
    """Return the image as BGR uint8, turned upright as its EXIF orientation says."""
    with open_image(path):
        return decode_image(path)


def decode_image(path: StrPath, *, upright: bool = True) -> np.ndarray:
    """Read an image whose size has been checked."""
    flags = cv2.IMREAD_COLOR if upright else cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    with open(path, "rb") as file:  # noqa: PTH123  (making a Path costs more than a small image)
        content = file.read()
    if upright and content[8:12] == b"WEBP":  # OpenCV 4 overlooks this format's orientation.
        with open_image(path) as stored:
            return np.asarray(ImageOps.exif_transpose(stored).convert("RGB"))[..., ::-1].copy()
    image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if image is None:
        raise UnreadableImageError(path, "is cut short or damaged. Replace or remove it.")
    return image


@contextmanager
def open_image(path: StrPath) -> Iterator[ImageFile.ImageFile]:
    """Open an image within the pixel limit. Any failure to read it becomes a `UserError`."""
    too_large = f"{path} has more than {MAX_PIXELS:,} pixels. Shrink it or cut it into tiles."
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UserError(too_large)
            yield image
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        raise UserError(too_large) from error
    except (OSError, SyntaxError, ValueError, cv2.error) as error:
        reason = getattr(error, "strerror", None) or "cut short, damaged or in an unknown format"
        raise UserError(f"{path} cannot be read: {reason}. Replace or remove it.") from error


def check_image(path: StrPath) -> Header:
    """Make sure that an image is whole, without decoding it where that can be avoided."""
    with open_image(path) as image:
        orientation = 1
        if "exif" in image.info:
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        header = Header(*image.size, orientation if orientation in range(1, 9) else 1)
        ending = _ENDINGS.get(image.format or "")
        if ending and image.fp:
            image.fp.seek(-len(ending), os.SEEK_END)
            if image.fp.read() == ending:
                return header
        decode_image(path)
        return header
