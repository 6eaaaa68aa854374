"""Draw tints, boxes and legible labels on an image of any size."""

import math
from collections import defaultdict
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
_BAND_PIXELS = 2**22
# In a crowd, a label that moved further down would no longer point at its object.
_MOST_MOVES = 8


def bands(pixels: np.ndarray) -> list[slice]:
    """Split an image's rows, for work whose temporaries are many times its size."""
    rows = max(1, _BAND_PIXELS // pixels.shape[1])
    return [slice(top, top + rows) for top in range(0, len(pixels), rows)]


class Canvas:
    """Takes the image's own coordinates, and enlarges a small image so that labels fit.

    Text grows with the image, but only to half of `object_size`.
    """

    def __init__(self, image: np.ndarray, classes: Classes, object_size: float = math.inf) -> None:
        self._classes = classes
        self._zoom = -(-_SMALLEST_LONG_SIDE // max(image.shape[:2]))
        self._pixels = self._enlarge(image, cv2.INTER_CUBIC)
        self._font_size = int(
            max(_SMALLEST_FONT, min(max(self._pixels.shape[:2]) / 60, object_size / 2))
        )
        self._labels: list[tuple[float, float, int, str, bool]] = []

    def tint_all(self, labels: np.ndarray) -> None:
        labels = self._enlarge(labels, cv2.INTER_NEAREST)
        for band in bands(labels):
            colours = self._classes.colours[labels[band]]
            self._pixels[band] = cv2.addWeighted(self._pixels[band], 1 - _TINT, colours, _TINT, 0)

    def tint(self, region: np.ndarray, x: int, y: int, label: int) -> None:
        """Tint where a boolean region is true. Its top left corner is at `x` and `y`."""
        if region.size:
            inside = self._enlarge(region.astype(np.uint8), cv2.INTER_NEAREST) > 0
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
        # Labels by the cells that they cover, so that each meets only its neighbours.
        taken: defaultdict[tuple[int, int], list[tuple[float, float, float]]] = defaultdict(list)
        cell = _MOST_MOVES * height
        for x, y, label, text, centred in self._labels:
            font = _font(_font_file(text) or _font_files()[0], self._font_size)
            width = font.getlength(text) + 2 * margin
            left = max(0, min(x - centred * width / 2, picture.width - width))
            top = max(0, min(y - height + centred * height / 2, picture.height - height))
            columns, row = (
                range(int(left // cell), int((left + width) // cell) + 1),
                int(top // cell),
            )
            near = {
                other for c in columns for r in range(row - 1, row + 2) for other in taken[r, c]
            }
            lowest = min(top + cell, picture.height - height)
            for other_top, other_left, other_right in sorted(near):
                beside = left >= other_right or left + width <= other_left
                if not beside and abs(top - other_top) < height:
                    top = min(other_top + height, lowest)
            for column in columns:
                taken[int(top // cell), column].append((top, left, left + width))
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
