"""The one image reader, for the check, training, prediction and images in memory.

Pillow reads a file's header and orientation. OpenCV decodes 8-bit JPEG and PNG, as in the papers'
recipes, and tifffile and imagecodecs what Pillow would cut down to 8 bits or three bands. Those two
are imported on first use, so that a stack without them reads the usual files.
"""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin

from ..errors import UserError
from .pixels import PixelFormat, Raster, looks_like_alpha

MAX_PIXELS = 250_000_000
MAX_VALUES = 4 * MAX_PIXELS
# A thinner strip would be resized to nothing, or to gigabytes.
MAX_ASPECT_RATIO = 200
EIGHT_BIT = PixelFormat()

_JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
# The frame header of a JPEG of 9 to 16 bits, which Pillow does not know, with its height and width.
_DEEP_JPEG = re.compile(rb"\xff[\xc1-\xc3]\x00.[\x09-\x10](..)(..)", re.DOTALL)
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SIGNATURES = (_JPEG_START, b"\x89PNG", b"GIF8", b"RIFF", b"BM", *_TIFF_STARTS)
# A file that ends as its format must is whole, which spares decoding it.
_ENDINGS = {"JPEG": _JPEG_END, "MPO": _JPEG_END, "PNG": b"IEND\xaeB`\x82"}
_DAMAGED = "is cut short or damaged. Replace or remove it."
# For each EXIF orientation: whether to transpose, then the steps along rows and columns.
_TURNS = {
    1: (False, 1, 1),
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}

# Pillow's own limits lie below the photos of today's phones, and the metadata that editors add.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY

StrPath = str | os.PathLike[str]


class UnreadableImageError(UserError):
    """An image file cannot be decoded, or is not the one that was checked."""

    def __init__(self, path: StrPath, problem: str) -> None:
        super().__init__(path, problem)
        self.path = os.fspath(path)

    def __str__(self) -> str:
        return "{} {}".format(*self.args)


class Header(NamedTuple):
    """How an image is stored. `orientation` is EXIF's, and `band_count` includes alpha.

    `is_plain` marks an opaque, upright 8-bit JPEG or PNG, which `decode_plain` reads.
    """

    width: int
    height: int
    orientation: int
    pixel_type: str = "uint8"
    band_count: int = 3
    has_alpha: bool = False
    has_more_frames: bool = False
    is_plain: bool = True

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.height, self.width) if self.orientation > 4 else (self.width, self.height)


def read_image(path: StrPath, pixels: PixelFormat = EIGHT_BIT) -> np.ndarray:
    """Return a new image as upright BGR uint8, if it is of the kind that `pixels` describes."""
    header, raster = read_raster(path)
    pixels.check(path, raster)
    return _to_bgr(pixels.to_rgb(raster), header.orientation)


def decode_image(
    path: StrPath, *, upright: bool = True, pixels: PixelFormat = EIGHT_BIT
) -> np.ndarray:
    """Return an image of a checked dataset as BGR uint8."""
    header, raster = read_raster(path)
    return _to_bgr(pixels.to_rgb(raster), header.orientation if upright else 1)


def decode_plain(path: StrPath) -> np.ndarray:
    """As `decode_image`, for a file whose header is known to be plain."""
    return _opencv(path, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)


def convert_image(
    image: Image.Image | np.ndarray, pixels: PixelFormat, name: object = "The image"
) -> np.ndarray:
    """Return a copy of a PIL image, or of an array in the order of a file's bands, as RGB uint8."""
    orientation = 1
    if isinstance(image, Image.Image):
        with _reading(getattr(image, "filename", "") or str(name)):
            if image.format == "TIFF":
                image.load()  # This turns it upright, and drops the tag.
            orientation, raster = _orientation(image), _from_pillow(image)
    else:
        if image.ndim not in (2, 3) or image.dtype.kind not in "buif":
            raise UserError(
                f"{name} must be numbers, height x width x 3 (RGB), height x width (grey) or "
                f"height x width x bands, not {image.dtype} of shape {image.shape}."
            )
        raster = _untagged(np.atleast_3d(image * np.uint8(255) if image.dtype == bool else image))
    pixels.check(name, raster)
    return _turn(pixels.to_rgb(raster), orientation).copy()


def check_image(path: StrPath) -> Header:
    """Make sure that an image is whole, without decoding it where that can be avoided."""
    with _reading(path), open(path, "rb") as file:  # noqa: PTH123
        if file.read(4).startswith(_SIGNATURES[:2]) and (image := _identify(file)):
            header, ending = _header(path, image), _ENDINGS[image.format or ""]
            file.seek(-len(ending), os.SEEK_END)
            if file.read() == ending:
                return header
    return read_raster(path)[0]


def read_raster(path: StrPath) -> tuple[Header, Raster]:
    """Decode a file's first image, leaving its values and its orientation as they are stored."""
    with _reading(path), open(path, "rb") as file:  # noqa: PTH123
        start = file.read(16)
        file.seek(0)
        if start.startswith(_TIFF_STARTS):
            return _read_tiff(path, file)
        if not (image := _identify(file)):
            return _read_unidentified(path, start, file)
        header = _header(path, image)
        if image.format == "PNG" and header.pixel_type != "uint8":
            file.seek(0)
            raster = Raster(
                np.atleast_3d(import_module("imagecodecs").png_decode(file.read())),
                header.has_alpha,
            )
        elif image.format in _ENDINGS and header.band_count == 3:
            raster = Raster(cv2.cvtColor(decode_plain(path), cv2.COLOR_BGR2RGB))
        elif image.format == "PPM":
            raster = Raster(np.atleast_3d(_opencv(path, cv2.IMREAD_UNCHANGED))[..., ::-1])
        elif image.format == "JPEG2000":
            file.seek(0)
            raster = _untagged(
                np.atleast_3d(import_module("imagecodecs").jpeg2k_decode(file.read()))
            )
        else:
            raster = _from_pillow(image)
        return _describe(header, raster), raster


@contextmanager
def open_image(path: StrPath) -> Iterator[ImageFile.ImageFile]:
    """Open a file with Pillow, within the pixel limit. A failure to read it names the file."""
    with _reading(path), Image.open(path) as image:
        _check_size(path, image.width * image.height)
        yield image


@contextmanager
def _reading(path: StrPath) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError, ImportError):
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except Exception as error:  # Each decoder fails in ways of its own.
        reason = getattr(error, "strerror", None)
        problem = f"cannot be read: {reason}. Replace or remove it." if reason else _DAMAGED
        raise UnreadableImageError(path, problem) from error


def _too_large(path: StrPath) -> UnreadableImageError:
    return UnreadableImageError(
        path,
        f"has more than {MAX_PIXELS:,} pixels, or {MAX_VALUES:,} values over all its bands. "
        "Shrink it or cut it into tiles.",
    )


def _check_size(path: StrPath, pixel_count: int, value_count: int = 0) -> None:
    if pixel_count > MAX_PIXELS or value_count > MAX_VALUES:
        raise _too_large(path)


def _identify(file: Any) -> ImageFile.ImageFile | None:
    try:
        return Image.open(file)
    except Image.UnidentifiedImageError:
        return None


def _header(path: StrPath, image: ImageFile.ImageFile) -> Header:
    _check_size(path, image.width * image.height)
    is_deep = image.format == "PNG" and str(image.tile[0].args).endswith(";16B")
    has_alpha, orientation = image.has_transparency_data, _orientation(image)
    is_grey = is_deep and str(image.tile[0].args).startswith(("I", "L"))
    # A phone's JPEG holds previews and depth maps, which are no frames.
    has_more_frames = image.format != "MPO" and getattr(image, "is_animated", False)
    is_special = is_deep or has_alpha or has_more_frames or orientation > 1
    return Header(
        *image.size,
        orientation,
        pixel_type="integer" if is_deep else "uint8",
        band_count=(1 if is_grey else 3) + has_alpha,
        has_alpha=has_alpha,
        has_more_frames=has_more_frames,
        is_plain=image.format in _ENDINGS and not is_special,
    )


def _describe(header: Header, raster: Raster) -> Header:
    return header._replace(
        pixel_type=raster.pixel_type, band_count=raster.values.shape[2], has_alpha=raster.has_alpha
    )


def _orientation(image: Image.Image) -> int:
    """That in EXIF, else in XMP. Like a viewer, take an image with broken metadata as upright."""
    if image.info.keys().isdisjoint(("exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif")):
        return 1
    try:
        # The method of a PNG would decode it, in search of more metadata.
        return _valid_orientation(Image.Image.getexif(image).get(ExifTags.Base.Orientation))
    except (OSError, SyntaxError, TypeError, ValueError, struct.error):
        return 1


def _valid_orientation(value: Any) -> int:
    return int(value) if value in range(1, 9) else 1


def _turn(values: np.ndarray, orientation: int) -> np.ndarray:
    transposes, rows, columns = _TURNS[orientation]
    return (values.swapaxes(0, 1) if transposes else values)[::rows, ::columns]


def _to_bgr(rgb: np.ndarray, orientation: int) -> np.ndarray:
    return cv2.cvtColor(_turn(rgb, orientation), cv2.COLOR_RGB2BGR)


def _opencv(path: StrPath, flags: int) -> np.ndarray:
    with _reading(path), open(path, "rb") as file:  # noqa: PTH123  (a Path costs as much as this)
        values = cv2.imdecode(np.frombuffer(file.read(), np.uint8), flags)
    if values is None:
        raise UnreadableImageError(path, _DAMAGED)
    return values


def _from_pillow(image: Image.Image) -> Raster:
    if image.mode.startswith(("I", "F")):
        return Raster(np.atleast_3d(np.asarray(image)))
    if not image.has_transparency_data:
        return Raster(np.asarray(image.convert("RGB")))
    values = np.asarray(image.convert("RGBA"))
    if image.format in ("BMP", "TGA") and not values[..., -1].any():
        return Raster(values[..., :-1])  # Their fourth byte is often mere padding.
    return _untagged(values) if image.format == "TIFF" else Raster(values, has_alpha=True)


def _untagged(values: np.ndarray) -> Raster:
    may_have_alpha = values.shape[2] in (2, 4) and values.size > 0
    return Raster(values, may_have_alpha and looks_like_alpha(values[..., -1]))


def _read_tiff(path: StrPath, file: Any) -> tuple[Header, Raster]:
    from .tiff import Tiff, TiffFile

    with TiffFile(file) as opened:
        stored = Tiff(opened)
        _check_size(path, stored.width * stored.height, stored.value_count)
        orientation = _valid_orientation(stored.orientation)
        if stored.holds_intensities:
            raster = stored.read()
        elif image := _identify(file):
            raster = _from_pillow(image)
            # Pillow has turned it upright. Each turn undoes itself, but for the quarter turns.
            undo = {6: 8, 8: 6}.get(orientation, orientation)
            raster = raster._replace(values=_turn(raster.values, undo))
        else:
            raise UnreadableImageError(
                path, "is a rare kind of TIFF. Save it as RGB or grey, with LZW."
            )
    if raster.values.dtype.kind == "c":
        raise UnreadableImageError(path, "holds complex numbers. Save their magnitude.")
    header = Header(
        stored.width,
        stored.height,
        orientation,
        has_more_frames=stored.has_more_frames,
        is_plain=False,
    )
    return _describe(header, raster), raster


def _read_unidentified(path: StrPath, start: bytes, file: Any) -> tuple[Header, Raster]:
    if start.startswith(_JPEG_START):
        file.seek(0)
        content = file.read()
        if content.endswith(_JPEG_END) and (frame := _DEEP_JPEG.search(content)):
            _check_size(path, int.from_bytes(frame[1]) * int.from_bytes(frame[2]))
            raster = Raster(np.atleast_3d(import_module("imagecodecs").jpeg8_decode(content)))
            height, width = raster.values.shape[:2]
            return _describe(Header(width, height, 1, is_plain=False), raster), raster
    if len(start) < 16 or start.startswith(_SIGNATURES) or b"ftypavif" in start:
        raise UnreadableImageError(path, _DAMAGED)
    kind = "HEIC, which cannot be read" if b"ftyp" in start else "in no format that can be read"
    raise UnreadableImageError(path, f"is {kind}. Save it as JPEG, PNG or TIFF, or remove it.")
