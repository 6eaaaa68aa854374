"""Read mask files of any kind, and settle which class each value or colour stands for."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from ...errors import UserError
from ..class_lists import ClassList
from ..classes import BINARY_CLASSES
from ..images import open_image
from ..plain_pickle import storable
from ..probes import probe, repeatable

IGNORED = 255
MAX_UNNAMED_CLASSES = 64
# A pixel's code is its grey value, or this bit and its packed colour.
_COLOUR_BIT = 1 << 24
_VOC_VOID = (224, 224, 192)
# Values this far apart were chosen to be seen, so that 255 is a class among them.
_VISIBLE_GAP = 16
_MASKS_TRIED_FOR_SMOOTHING = 8


@storable
class MaskScan(NamedTuple):
    """What one mask file holds. `colours` has the code of each palette index in use."""

    path: str
    size: tuple[int, int]
    codes: list[int]
    colours: dict[int, int]


@storable
@dataclass(frozen=True)
class MaskCoding:
    """`labels` maps codes to labels. With `by_colour`, a palette index stands for its colour."""

    labels: dict[int, int]
    by_colour: bool = False

    def labels_in(self, scan: MaskScan) -> tuple[int, ...]:
        codes = scan.colours.values() if self.by_colour and scan.colours else scan.codes
        if unknown := [code for code in codes if code not in self.labels]:
            raise UserError(
                f"{scan.path} has {_describe(unknown[0])}, which stands for no class. List every "
                "class in classes.txt, background first, one to a line: `name` for labels 0, 1, "
                "2..., `VALUE name` for other values, or `name R G B` for colours."
            )
        return tuple(sorted({self.labels[code] for code in codes} - {IGNORED}))

    def read(self, path: str) -> np.ndarray:
        with open_image(path) as image:
            codes = _codes(image.convert("RGB") if self.by_colour and image.palette else image)
        if codes.dtype == np.uint8:
            table = bytearray([IGNORED]) * 256
            for code, label in self.labels.items():
                if code < len(table):
                    table[code] = label
            return np.frombuffer(bytearray(codes).translate(table), np.uint8).reshape(codes.shape)
        known = np.array(sorted(self.labels.items()))
        return known[:, 1].astype(np.uint8)[np.searchsorted(known[:, 0], codes)]


class Classes(NamedTuple):
    names: list[str]
    coding: MaskCoding
    colours: list[list[int]] | None = None


@repeatable
def scan_mask(path: str) -> MaskScan:
    with open_image(path) as image:
        if image.format == "JPEG":
            raise UserError(f"{path} is a JPEG, which blurs labels. Export the masks as PNG.")
        if image.mode in ("L", "P"):
            codes = [value for value, count in enumerate(image.histogram()) if count]
        else:
            codes = np.unique(_codes(image)).tolist()
        palette = (image.getpalette() or []) + [0] * 768 if image.mode == "P" else []
        colours = {i: _code(*palette[3 * i : 3 * i + 3]) for i in codes} if palette else {}
        return MaskScan(path, image.size, codes, colours)


def classes_from_list(listed: ClassList, scans: list[MaskScan]) -> Classes:
    names, codes, colours = listed.names, _all_codes(scans), _all_codes(scans, by_colour=True)
    if len(names) > IGNORED:
        raise UserError(f"{listed.path} has {len(names)} classes. The limit is {IGNORED}.")
    if listed.colours:
        labels = {_code(*colour): label for label, colour in enumerate(listed.colours)}
        labels.setdefault(_code(*_VOC_VOID), IGNORED)
        if colours <= labels.keys() or max(codes) >= _COLOUR_BIT:
            return Classes(names, MaskCoding(labels, by_colour=True), listed.colours)
    by_colour = _palettes_differ(scans)
    codes = colours if by_colour else codes
    if max(codes) >= _COLOUR_BIT:
        labels = {_code(*_voc_colour(value)): label for label, value in enumerate(listed.values)}
        return Classes(names, MaskCoding({_code(*_VOC_VOID): IGNORED, **labels}, by_colour))
    if len(names) <= 2 and _is_binary(codes) and listed.values == [0, 1][: len(names)]:
        names = names if len(names) == 2 else [BINARY_CLASSES[0], *names]
        return Classes(names, MaskCoding({0: 0, max(codes): 1}, by_colour))
    labels = {IGNORED: IGNORED, 65535: IGNORED, **{v: i for i, v in enumerate(listed.values)}}
    return Classes(names, MaskCoding(labels, by_colour), listed.colours)


def classes_from_values(scans: list[MaskScan]) -> Classes:
    """Number the classes of a folder without a class list."""
    by_colour = _palettes_differ(scans)
    codes = sorted(_all_codes(scans, by_colour=by_colour))
    if len(codes) > MAX_UNNAMED_CLASSES:
        raise UserError(
            f"The masks, such as {max(scans, key=lambda scan: len(scan.codes)).path}, have "
            f"{len(codes)} different values. If each is a class, name them in a classes.txt; if "
            "edges were smoothed, export the masks again without that."
        )
    if _is_binary(set(codes)):
        return Classes(BINARY_CLASSES, MaskCoding({0: 0, codes[-1]: 1}, by_colour))
    if not are_visible(set(codes)) and codes[-1] <= IGNORED:
        codes = list(range(max(set(codes) - {IGNORED}) + 1))
    labels = {IGNORED: IGNORED, **{code: label for label, code in enumerate(codes)}}
    if len(codes) < 2:
        raise UserError(f"All masks, such as {scans[0].path}, have one value. Label two classes.")
    names = [f"#{code - _COLOUR_BIT:06x}" if code >= _COLOUR_BIT else str(code) for code in codes]
    return Classes(names, MaskCoding(labels, by_colour))


def smoothed_classes(scans: list[MaskScan], listed: ClassList | None) -> Classes | None:
    """Return two classes if the masks were resized or blurred from two values."""
    codes = _all_codes(scans)
    top = max(codes)
    is_grey = top <= IGNORED and not any(scan.colours for scan in scans)
    if not is_grey or len(codes) < 4 or (listed and codes - {IGNORED} <= set(listed.values)):
        return None
    pixels, flat, sloped = np.zeros((3, 256))
    for scan in sorted(scans, key=lambda scan: -len(scan.codes))[:_MASKS_TRIED_FOR_SMOOTHING]:
        with open_image(scan.path) as image:
            mask = _codes(image).astype(np.uint8)
        lowest, highest = (apply(mask, np.ones((3, 3))) for apply in (cv2.erode, cv2.dilate))
        pixels += np.bincount(mask.ravel(), minlength=256)
        flat += np.bincount(mask[lowest == highest], minlength=256)
        sloped += np.bincount(mask[(lowest < mask) & (mask < highest)], minlength=256)
    # A class fills areas. A value that smoothing made lies on a slope between two others.
    middle = [code for code in codes if _VISIBLE_GAP <= code <= top - _VISIBLE_GAP]
    solid = [code for code in middle if flat[code] > 0.3 * pixels[code]]
    soft = [code for code in middle if pixels[code] and code not in solid]
    are_edges = 0.9 * pixels[soft].sum() <= sloped[soft].sum() < 0.5 * pixels.sum()
    if len(soft) < max(2, 2 * len(solid)) or not are_edges:
        return None
    if solid or (listed and len(listed.names) > 2):
        raise UserError(
            f"The masks, such as {scans[0].path}, have smoothed edges between more than two "
            "classes. Export them again, resized by nearest neighbour."
        )
    names = [BINARY_CLASSES[0], *listed.names][-2:] if listed else BINARY_CLASSES
    return Classes(names, MaskCoding({code: int(2 * code > top) for code in codes}))


@probe
def looks_like_mask(path: str) -> bool:
    """Tell a mask from a photo by its few values."""
    try:
        return len(scan_mask(path).codes) <= MAX_UNNAMED_CLASSES
    except UserError:
        return False


def are_visible(codes: set[int]) -> bool:
    return all(high - low >= _VISIBLE_GAP for low, high in pairwise(sorted(codes)))


def _is_binary(codes: set[int]) -> bool:
    return codes - {0} in ({255}, {65535})


def _all_codes(scans: list[MaskScan], *, by_colour: bool = False) -> set[int]:
    return {
        code
        for scan in scans
        for code in (scan.colours.values() if by_colour and scan.colours else scan.codes)
    }


def _palettes_differ(scans: list[MaskScan]) -> bool:
    """Image optimisers renumber each file's palette, after which only colours mean anything."""
    pairs = {pair for scan in scans for pair in scan.colours.items()}
    has_rgb = max(_all_codes(scans)) >= _COLOUR_BIT
    return has_rgb or len(pairs) > len(dict(pairs))


def _codes(image: Image.Image) -> np.ndarray:
    if image.mode in ("1", "LA"):
        return np.asarray(image.convert("L"))
    if len(image.getbands()) == 1:
        return np.asarray(image)
    red, green, blue = (np.asarray(band) for band in image.convert("RGB").split())
    is_grey = (red == green) & (green == blue)
    if is_grey.all():
        return red
    packed = _COLOUR_BIT | red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue
    return np.where(is_grey, red, packed)


def _code(red: int, green: int, blue: int) -> int:
    return red if red == green == blue else _COLOUR_BIT | red << 16 | green << 8 | blue


def _describe(code: int) -> str:
    if code < _COLOUR_BIT:
        return f"the label {code}"
    return f"the colour {tuple((code - _COLOUR_BIT).to_bytes(3))}"


def _voc_colour(label: int) -> list[int]:
    """VOC deals a label's bits out to red, green and blue, from their highest bit down."""
    return [sum((label >> 3 * i + c & 1) << 7 - i for i in range(3)) for c in range(3)]
