"""Repair one annotation into an object, or say why it cannot be used.

Every detection format states its annotations with the keys of COCO.
"""

from array import array
from collections.abc import Sequence
from math import cos, inf, isfinite, radians, sin
from typing import Any, NamedTuple

from hotcoco import mask as rle

from ...utils.rle import Rle
from ..findings import Findings
from ..plain_pickle import storable

Box = tuple[float, float, float, float]
# Polygons are float64 bytes, a quarter of the memory of Python's lists.
Mask = list[bytes] | Rle | None
# A box and its outline are taken to disagree below this IoU, unless they are only pixels apart.
_MIN_OUTLINE_IOU = 0.5
_SLACK = 2.0


@storable
class CocoObject(NamedTuple):
    """The box is x, y, width and height, as in the file."""

    label: int
    box: Box
    crowd: bool
    area: float
    mask: Mask


def coco_segmentation(mask: list[bytes] | Rle) -> list[list[float]] | Rle:
    return mask if isinstance(mask, dict) else [array("d", part).tolist() for part in mask]


def as_rle(outline: list[list[float]] | Rle, width: int, height: int) -> Rle:
    """Draw checked polygons, of which there may be none."""
    if isinstance(outline, dict):
        return outline
    parts = [rle.fr_poly(polygon, height, width) for polygon in outline]
    return rle.merge(parts or [dict(size=[height, width], counts=[height * width])])


def read_rle(entry: Rle, width: int, height: int) -> Rle:
    """Return either form of RLE compressed. Raise `ValueError` unless it covers the image."""
    counts = entry["counts"]
    if list(entry["size"]) != [height, width]:
        raise ValueError("its mask has another size than the image")
    if isinstance(counts, list) and (sum(counts) != width * height or min(counts) < 0):
        raise ValueError("its mask has another size than the image")
    counts = counts if isinstance(counts, str) else list(map(int, counts))
    return {"size": [height, width], "counts": rle.rle_to_string({**entry, "counts": counts})}


def outline_of(points: list[float], width: int, height: int) -> Box:
    """Return the box around polygon points. Raise `ValueError` if they cannot be drawn."""
    xs, ys = sorted(points[::2]), sorted(points[1::2])
    # Drawing a polygon takes memory in proportion to its outline.
    reach = 4 * (width + height)
    if not (isfinite(sum(points)) and max(-xs[0], -ys[0], xs[-1], ys[-1]) < reach):
        raise ValueError("its polygon lies far outside the image")
    return xs[0], ys[0], xs[-1] - xs[0], ys[-1] - ys[0]


def corners_of(box: Sequence[float], degrees: float = 0) -> list[float]:
    """Return a box as a polygon, turned clockwise about its centre."""
    x, y, width, height = box
    c, s = cos(radians(degrees)), sin(radians(degrees))
    offsets = [(a * width / 2, b * height / 2) for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    points = [(x + width / 2 + u * c - v * s, y + height / 2 + u * s + v * c) for u, v in offsets]
    return [round(value, 6) for point in points for value in point]


def from_polygons(polygons: list[list[float]]) -> dict[str, Any]:
    """Return an annotation with these outlines and the box around them."""
    xs, ys = ([value for part in polygons for value in part[axis::2]] for axis in (0, 1))
    box = [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
    return dict(bbox=box, segmentation=polygons)


def from_rectangle(box: Sequence[float], degrees: float = 0) -> dict[str, Any]:
    """Return the annotation of a drawn rectangle. Among outlines it is its own outline."""
    if degrees % 180:
        return from_polygons([corners_of(box, degrees)])
    return dict(bbox=list(box), is_rectangle=True)


def in_pixels(annotation: dict[str, Any], width: int, height: int) -> dict[str, Any]:
    """Scale the box and the polygons that are given as fractions of the image's size."""

    def scaled(values: Any) -> Any:
        if not are_fractions(values):
            return values
        return [round(value * (width, height)[n % 2], 6) for n, value in enumerate(values)]

    outline = annotation.get("segmentation")
    if outline and isinstance(outline, list):
        outline = list(map(scaled, outline if isinstance(outline[0], list) else [outline]))
    return annotation | dict(bbox=scaled(annotation.get("bbox")), segmentation=outline, area=None)


def are_fractions(values: Any) -> bool:
    """Tools let an object reach past the image's edge, so a fraction may pass 1."""
    return isinstance(values, list) and all(
        isinstance(value, int | float) and abs(value) <= 2 for value in values
    )


class ObjectReader:
    """Reads the annotations of one image."""

    def __init__(self, path: str, width: int, height: int, findings: Findings) -> None:
        self._path, self._width, self._height, self._findings = path, width, height, findings

    def read(self, annotation: dict[str, Any], label: int) -> CocoObject | None:
        mask, outline = self._mask(annotation.get("segmentation"))
        box = self._box(annotation.get("bbox"), outline)
        if box is None:
            return None
        area = _number(annotation.get("area"))
        if not 0 < area < inf:
            drawn = as_rle(coco_segmentation(mask or []), self._width, self._height)
            area = rle.area(drawn) or box[2] * box[3]
        crowd = annotation.get("iscrowd") in (1, "1") or annotation.get("ignore") in (1, "1")
        if crowd:
            reason = "crowds and objects marked to be ignored, which are neither learnt nor scored"
            self._findings.add("noted", reason, self._path)
        elif min(box[2:]) < 1:
            reason = "boxes under one pixel wide, which are scored but not learnt"
            self._findings.add("noted", reason, self._path)
        return CocoObject(label, box, crowd, area, mask)

    def _box(self, stated: Any, outline: Box | None) -> Box | None:
        if not stated and outline:
            self._findings.add("repaired", "objects without a box, given their mask's", self._path)
            stated = outline
        try:
            x, y, width, height = map(float, stated)
        except (TypeError, ValueError, OverflowError):
            x = y = width = height = inf
        if not isfinite(x + y + width + height):
            self._findings.add("dropped", "objects whose box is not four numbers", self._path)
        elif width <= 0 or height <= 0:
            self._findings.add("dropped", "boxes of zero or negative width or height", self._path)
        elif x >= self._width or y >= self._height or x + width <= 0 or y + height <= 0:
            self._findings.add("dropped", "boxes outside their image", self._path)
        else:
            if outline and disagree((x, y, width, height), outline):
                reason = "boxes that do not fit their own mask; remove `bbox` to have it derived"
                self._findings.add("noted", reason, self._path)
            return x, y, width, height
        return None

    def _mask(self, entry: Any) -> tuple[Mask, Box | None]:
        if not entry:
            return None, None
        try:
            if isinstance(entry, dict):
                mask = read_rle(entry, self._width, self._height)
                x, y, width, height = rle.to_bbox(mask).tolist()
                return (mask, (x, y, width, height)) if width else (None, None)
            return self._polygons(entry if isinstance(entry[0], list) else [entry])
        except (KeyError, TypeError, ValueError, OverflowError):
            self._findings.add("dropped", "masks that are malformed or of another size", self._path)
            return None, None

    def _polygons(self, parts: list[list[float]]) -> tuple[Mask, Box | None]:
        polygons, points = [], []
        for part in parts:
            if len(part) < 6 or len(part) % 2:
                self._findings.add("dropped", "polygons of fewer than three points", self._path)
            else:
                values = list(map(float, part))
                polygons.append(array("d", values).tobytes())
                points += values
        if not polygons:
            return None, None
        return polygons, outline_of(points, self._width, self._height)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return inf


def disagree(box: Box, outline: Box) -> bool:
    (x, y, w, h), (left, top, width, height) = box, outline
    if abs(x - left) + abs(y - top) + abs(w - width) + abs(h - height) <= 4 * _SLACK:
        return False
    return bool(rle.bbox_iou([box], [outline], [False])[0, 0] < _MIN_OUTLINE_IOU)
