"""labelme's and AnyLabeling's JSON: `a.jpg` and `a.json`, side by side or in two folders.

Polygons, rectangles, circles and painted masks are objects, and shapes of one label and group are
one object. Points and lines are counted and left out. So is an image without a file, as not yet
labelled. The classes are the names, sorted.
"""

import base64
import io
import re
from collections import defaultdict
from typing import Any

import numpy as np
from hotcoco import mask as rle
from PIL import Image

from ...errors import UserError
from ..findings import Findings
from ..images import MAX_PIXELS
from ..source import Source
from ..text import MAX_LABEL_FILE_BYTES, clean_name, read_json
from .coco_objects import (
    Rle,
    as_rle,
    corners_of,
    from_polygons,
    from_rectangle,
    outline_of,
)
from .detection_corpus import DetectionCorpus, Size, stated_size
from .label_files import LabelFiles, Labels
from .registry import Format, register_format

_CIRCLE = np.exp(2j * np.pi * np.arange(64) / 64).view(float).reshape(-1, 2)
_WITH_AREA = ("polygon", "rectangle", "circle", "mask", "rotation", "oriented_rectangle")
_WITHOUT_AREA = ("point", "points", "line", "linestrip")

Shape = dict[str, Any]


def read(source: Source) -> DetectionCorpus:
    return _FILES.read(source, _parse)


def _parse(path: str, findings: Findings) -> Labels:
    content = read_json(path, MAX_LABEL_FILE_BYTES)
    try:
        size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
        groups = defaultdict(list)
        for number, shape in enumerate(content["shapes"]):
            if _kind(shape) in _WITHOUT_AREA or not shape["points"]:
                findings.add("dropped", "points, lines and other shapes without an area", path)
            elif shape["label"] is None or not (name := clean_name(str(shape["label"]))):
                findings.add("dropped", "shapes without a label", path)
            else:
                # Shapes of one label and group are the parts of one object.
                group = shape.get("group_id")
                groups[name, number if group is None else str(group)].append(shape)
        annotations = [dict(_object(parts, size), name=name) for (name, _), parts in groups.items()]
    except (AttributeError, KeyError, OSError, OverflowError, TypeError, ValueError) as error:
        fault = f"an entry lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UserError(f"{path} is not a labelme file: {fault}. Save it again.") from error
    return Labels(annotations, size, str(content.get("imagePath") or ""))


def _kind(shape: Shape) -> str:
    kind = (shape.get("shape_type") or "polygon").strip().lower()
    if kind not in _WITH_AREA + _WITHOUT_AREA:
        raise ValueError(f"the shape type {kind!r} is unknown")
    return kind


def _object(parts: list[Shape], size: Size | None) -> dict[str, Any]:
    if len(parts) == 1 and _kind(parts[0]) == "rectangle":
        return from_rectangle(_box(parts[0]))
    polygons = [_polygon(shape) for shape in parts if _kind(shape) != "mask"]
    if len(polygons) == len(parts):
        return from_polygons(polygons)
    if not size or size[0] * size[1] > MAX_PIXELS:
        raise ValueError("it has a painted mask, and no usable image size")
    masks = [_painted(shape, size) for shape in parts if _kind(shape) == "mask"]
    for polygon in polygons:
        outline_of(polygon, *size)
    mask = rle.merge([*masks, as_rle(polygons, *size)])
    outline = dict(mask, counts=rle.rle_to_string(mask))
    return dict(bbox=rle.to_bbox(mask).tolist(), segmentation=outline)


def _points(shape: Shape) -> np.ndarray:
    return np.array([(float(x), float(y)) for x, y in shape["points"]])


def _box(shape: Shape) -> list[float]:
    """A rectangle is any two opposite corners, or all four."""
    return from_polygons([_points(shape).ravel().tolist()])["bbox"]


def _polygon(shape: Shape) -> list[float]:
    if _kind(shape) == "rectangle":
        return corners_of(_box(shape))
    points = _points(shape)
    if _kind(shape) == "circle":
        centre, on_edge = points
        points = (centre + np.linalg.norm(on_edge - centre) * _CIRCLE).round(6)
    return points.ravel().tolist()


def _painted(shape: Shape, size: Size) -> Rle:
    """A painted shape is a PNG of its box."""
    canvas = Image.new("L", size)
    with Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"]) as patch:
        if patch.width > size[0] + 1 or patch.height > size[1] + 1:
            raise ValueError("a painted mask is larger than its image")
        left, top = _box(shape)[:2]
        canvas.paste(patch.convert("L"), (int(left), int(top)))
    return rle.encode(np.asfortranarray(np.asarray(canvas) > 0, np.uint8))


_FILES = LabelFiles(
    title="labelme files",
    suffix=".json",
    sign=re.compile(rb'"shapes"\s*:\s*\[|"imagePath"\s*:|"shape_type"\s*:'),
    image_named=lambda path: _parse(path, Findings("")).image_name,
)

register_format(
    Format(
        name="labelme",
        task="detection",
        layout="labelme: a.jpg with a.json",
        find=_FILES.find,
        read=read,
        priority=2,
    )
)
