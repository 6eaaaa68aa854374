"""Draw tints, boxes and legible labels on an image of any size."""

from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .classes import Classes

_SMALLEST_LONG_SIDE = 512
_SMALLEST_FONT = 16
_LONGEST_NAME = 40
_TINT = 0.45
_LUMA = (0.299, 0.587, 0.114)


class Canvas:
    """Takes the image's own coordinates, and enlarges a small image so that labels fit."""

    def __init__(self, image: np.ndarray, classes: Classes) -> None:
        self._classes = classes
        self._zoom = -(-_SMALLEST_LONG_SIDE // max(image.shape[:2]))
        self._pixels = self._enlarge(image, cv2.INTER_CUBIC)
        self._font_size = max(_SMALLEST_FONT, max(self._pixels.shape[:2]) // 60)
        self._labels: list[tuple[float, float, int, str, bool]] = []

    def tint_all(self, labels: np.ndarray) -> None:
        colours = self._enlarge(self._classes.colours[labels], cv2.INTER_NEAREST)
        self._pixels = cv2.addWeighted(self._pixels, 1 - _TINT, colours, _TINT, 0)

    def tint(self, mask: np.ndarray, label: int) -> None:
        x, y, width, height = cv2.boundingRect(mask)
        if width:
            inside = self._enlarge(mask[y : y + height, x : x + width], cv2.INTER_NEAREST) > 0
            area = self._pixels[y * self._zoom :, x * self._zoom :][: len(inside), : len(inside.T)]
            blend = np.c_[np.eye(3) * (1 - _TINT), self._classes.colours[label] * _TINT]
            np.copyto(area, cv2.transform(area, blend), where=inside[..., None])

    def box(self, corners: np.ndarray, label: int) -> None:
        left, top, right, bottom = (corners * self._zoom).round().astype(int).tolist()
        colour = self._classes.colours[label].tolist()
        cv2.rectangle(self._pixels, (left, top), (right, bottom), colour, self._font_size // 6)

    def label(
        self, x: float, y: float, label: int, score: float | None = None, *, centred: bool = False
    ) -> None:
        """Name a class above the point, or around it. Earlier labels get the better places."""
        name = " ".join(self._classes.names[label].split())[:_LONGEST_NAME]
        name = name if _font_file(name) else f"class {label}"
        text = name if score is None else f"{name} {score:.2f}"
        self._labels.append((x * self._zoom, y * self._zoom, label, text, centred))

    def finish(self) -> Image.Image:
        picture = Image.fromarray(self._pixels)
        pen = ImageDraw.Draw(picture)
        height, margin = round(self._font_size * 1.35), self._font_size // 4
        taken: list[tuple[float, float, float]] = []
        for x, y, label, text, centred in self._labels:
            font = _font(_font_file(text) or _font_files()[0], self._font_size)
            width = font.getlength(text) + 2 * margin
            left = max(0, min(x - centred * width / 2, picture.width - width))
            top = max(0, min(y - height + centred * height / 2, picture.height - height))
            for other_top, other_left, other_right in sorted(taken):
                beside = left >= other_right or left + width <= other_left
                if not beside and abs(top - other_top) < height:
                    top = min(other_top + height, picture.height - height)
            taken.append((top, left, left + width))
            colour = self._classes.colours[label]
            ink = "black" if colour @ _LUMA > 140 else "white"
            pen.rectangle((left, top, left + width, top + height), tuple(colour.tolist()))
            pen.text((left + margin, top + height / 2), text, ink, font, anchor="lm")
        return picture

    def _enlarge(self, pixels: np.ndarray, interpolation: int) -> np.ndarray:
        return cv2.resize(pixels, None, fx=self._zoom, fy=self._zoom, interpolation=interpolation)


@cache
def _font_files() -> list[str]:
    import matplotlib
    from matplotlib.font_manager import findSystemFonts

    bundled = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    return [str(bundled), *sorted(findSystemFonts())]


@lru_cache(maxsize=4096)
def _font_file(text: str) -> str | None:
    """Return the first scalable font that has every character of `text`."""
    from matplotlib.ft2font import FT2Font

    for file in _font_files():
        try:
            font = FT2Font(file)
        except (OSError, RuntimeError):  # Systems do hold broken and bitmap-only fonts.
            continue
        if font.scalable and all(font.get_char_index(ord(character)) for character in text):
            return file
    return None


@lru_cache(maxsize=16)
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)
