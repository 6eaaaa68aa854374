"""Turn an example's drawing into what the page needs to show it."""

import base64
from collections.abc import Callable
from math import ceil
from typing import Any, NamedTuple

import cv2
import numpy as np

from ...errors import UserError
from .analysis import PICTURE_SIDE, Drawing, Panel

# Gives a validation image as BGR, as the model saw it.
ImageReader = Callable[[str], np.ndarray]

_JPEG_QUALITY = 80
_MOST_TAGS = 6
_LONGEST_TAG_NAME = 18
# In the units of a picture, whose long side is PICTURE_SIDE.
_TAG_HEIGHT, _CHARACTER_WIDTH = 26, 10.6


class Picture(NamedTuple):
    """`photo` is a data URI, or None for an image that cannot be read. Boxes are in its units."""

    photo: str | None
    width: float
    height: float
    panels: list[dict[str, Any]]


def data_uri(image_type: str, content: bytes) -> str:
    return f"data:image/{image_type};base64,{base64.b64encode(content).decode()}"


def make_picture(
    file: str | None, drawing: Drawing, names: list[str], read: ImageReader
) -> Picture:
    try:
        pixels = read(file) if file else None
    except (UserError, OSError):  # A results file is scored without the images.
        pixels = None
    whole = [0, 0, *pixels.shape[1::-1]] if pixels is not None else [0, 0, 4, 3]
    x, y, width, height = map(int, drawing["view"] or whole)
    scale = PICTURE_SIDE / max(width, height)
    size = width * scale, height * scale
    photo = None if pixels is None else _photo(pixels[y : y + height, x : x + width], size)
    panels = [
        {**panel, "boxes": _place_boxes(panel, names, (x, y), scale, size)}
        for panel in drawing["panels"]
    ]
    return Picture(photo, *size, panels)


def _photo(pixels: np.ndarray, size: tuple[float, float]) -> str | None:
    if not pixels.size:
        return None
    if max(pixels.shape[:2]) > PICTURE_SIDE:
        pixels = cv2.resize(pixels, list(map(ceil, size)), interpolation=cv2.INTER_AREA)
    _, content = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    return data_uri("jpeg", content.tobytes())


def _place_boxes(
    panel: Panel, names: list[str], origin: tuple[int, int], scale: float, size: tuple[float, float]
) -> list[dict[str, Any]]:
    """Scale the boxes, and tag the first errors, each where its tag hides no other."""
    boxes = []
    tags: list[dict[str, float]] = []
    for box in panel.get("boxes", []):
        x, y, width, height = (np.subtract(box["box"], [*origin, 0, 0]) * scale).tolist()
        name = names[box["label"]]
        name = name if len(name) <= _LONGEST_TAG_NAME else name[: _LONGEST_TAG_NAME - 1] + "…"
        text, tag = f"{name}: {box['caption']}", None
        if box["caption"] and len(tags) < _MOST_TAGS:
            length = (len(text) + 1) * _CHARACTER_WIDTH
            left = max(0, min(x, size[0] - length))
            for top in np.clip([y - _TAG_HEIGHT, y + height], 0, size[1] - _TAG_HEIGHT).tolist():
                if not any(
                    abs(top - t["y"]) < _TAG_HEIGHT and t["x"] - length < left < t["x"] + t["width"]
                    for t in tags
                ):
                    tags.append(tag := dict(x=left, y=top, width=length, height=_TAG_HEIGHT))
                    break
        boxes.append({**box, "box": [x, y, width, height], "text": text, "tag": tag})
    return boxes
