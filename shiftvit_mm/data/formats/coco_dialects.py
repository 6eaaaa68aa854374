"""Bring a COCO file's annotations to COCO's own meaning, where a tool or a script strays."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from math import inf, isclose, isfinite
from typing import Any, NamedTuple

from ...errors import UserError
from ..findings import Findings
from .coco_files import CocoFile
from .coco_objects import disagree, from_polygons, from_rectangle
from .detection_corpus import stated_size

_CVAT_LICENCES = [dict(name="", id=0, url="")]
# How far a box may pass the image's edge unnoticed, as a share of the image.
_SLACK = 0.02
_MAX_FRACTION = 1.5


class _StatedBox(NamedTuple):
    """The four numbers of a `bbox`, and the image's size in their unit."""

    x: float
    y: float
    third: float
    fourth: float
    width: float
    height: float
    annotation: dict[str, Any]

    def is_inside(self, left: float, top: float, right: float, bottom: float) -> bool:
        sides = ((left, right, self.width), (top, bottom, self.height))
        return all(-_SLACK * size <= a <= b <= (1 + _SLACK) * size for a, b, size in sides)


def _as_corners(box: _StatedBox) -> tuple[float, float, float, float]:
    return box.x, box.y, box.third, box.fourth


def _as_centre(box: _StatedBox) -> tuple[float, float, float, float]:
    x, y, half_width, half_height = box.x, box.y, box.third / 2, box.fourth / 2
    return x - half_width, y - half_height, x + half_width, y + half_height


# What else four numbers may mean, and the share of boxes that must speak against COCO's meaning.
_CONVENTIONS = [
    ("two corners, [x1, y1, x2, y2]", _as_corners, 0.05),
    ("a centre and a size, [cx, cy, width, height]", _as_centre, 0.2),
]


def normalise(file: CocoFile, findings: Findings, *, keeps_crowds: bool) -> None:
    """Edit the annotations in place. Refuse boxes of another convention."""
    is_fraction = any(_boxes(file)) and all(max(box[:4]) <= _MAX_FRACTION for box in _boxes(file))
    for name, corners, share in _CONVENTIONS:
        if _follows(file, corners, share, is_fraction):
            example = next(_boxes(file)).annotation["bbox"]
            raise UserError(
                f"The boxes in {file.path}, such as {example}, seem to be {name}. COCO's are "
                "[x, y, width, height], from the top left corner. Convert them."
            )
    entries = [entry for some in file.annotations.values() for entry in some]
    # CVAT sets `iscrowd` on every painted mask, to say that it is RLE. So do some converters.
    is_cvat = file.licences == _CVAT_LICENCES or any("occluded" in _attributes(e) for e in entries)
    frees_crowds = not keeps_crowds and (is_cvat or all(map(_is_painted_crowd, entries)))
    for entry in entries:
        if frees_crowds and _is_painted_crowd(entry):
            findings.add("repaired", "painted masks marked as crowds, read as objects", file.path)
            entry["iscrowd"] = 0
        if is_fraction:
            findings.add("repaired", "boxes in fractions of the image, scaled to pixels", file.path)
            entry["is_fraction"] = True
        elif "rotation" in _attributes(entry) and not entry.get("segmentation"):
            _turn(entry, file, findings)
        elif not entry.get("area"):
            findings.add("repaired", "objects without an area", file.path)


def _attributes(annotation: dict[str, Any]) -> dict[str, Any]:
    attributes = annotation.get("attributes")
    return attributes if isinstance(attributes, dict) else {}


def _is_painted_crowd(entry: dict[str, Any]) -> bool:
    return entry.get("iscrowd") in (1, "1") and isinstance(entry.get("segmentation"), dict)


def _turn(entry: dict[str, Any], file: CocoFile, findings: Findings) -> None:
    """CVAT states a turned rectangle as its unturned box and an angle."""
    with suppress(KeyError, TypeError, ValueError, OverflowError):  # The box is counted as it is.
        degrees = float(entry["attributes"]["rotation"])
        entry |= from_rectangle(list(map(float, entry["bbox"])), degrees)
        if entry.get("segmentation"):
            findings.add("repaired", "turned boxes, read as outlines", file.path)


def _boxes(file: CocoFile, is_fraction: bool = False) -> Iterator[_StatedBox]:
    for key, image in file.images.items():
        size = stated_size(image.get("width"), image.get("height")) or (inf, inf)
        width, height = (1, 1) if is_fraction else size
        for annotation in file.annotations.get(key, ()):
            with suppress(KeyError, TypeError, ValueError, OverflowError):
                x, y, third, fourth = map(float, annotation["bbox"])
                if isfinite(x + y + third + fourth):
                    yield _StatedBox(x, y, third, fourth, width, height, annotation)


def _follows(
    file: CocoFile, corners: Callable[[_StatedBox], Any], share: float, is_fraction: bool
) -> bool:
    """Whether every box makes sense read by `corners`, and enough make sense only so."""
    total = against = 0
    for box in _boxes(file, is_fraction):
        if not box.is_inside(*corners(box)):
            return False
        total += 1
        against += _fits_only(box, *corners(box))
    return against > max(1, share * total)


def _fits_only(box: _StatedBox, left: float, top: float, right: float, bottom: float) -> bool:
    stated, other = (box.x, box.y, box.third, box.fourth), (left, top, right - left, bottom - top)
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        outline = from_polygons(box.annotation["segmentation"])["bbox"]
        return disagree(stated, outline) and not disagree(other, outline)
    area, other_area = box.annotation.get("area"), other[2] * other[3]
    if isinstance(area, int | float) and not isclose(other_area, box.third * box.fourth):  # noqa: SIM102
        if abs(area) < 2**63 and isclose(area, other_area):
            return True
    return not box.is_inside(box.x, box.y, box.x + box.third, box.y + box.fourth)
