"""Pascal VOC XML.

| Layout | Written by |
|---|---|
| `JPEGImages/a.jpg`, `Annotations/a.xml` and any `ImageSets/Main/{train,val}.txt` | VOC, CVAT |
| `a.jpg` and `a.xml`, side by side or in two folders | LabelImg, Roboflow |

Corners are taken as written, and `difficult` objects are treated as crowds. An image without a file
is left out, as not yet labelled. The classes are the names, sorted.
"""

import re
from math import degrees
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from ...errors import UserError
from ..findings import Findings
from ..listing import file_names
from ..source import Source
from ..text import clean_name, read_bytes
from .coco_objects import from_polygons, from_rectangle
from .detection_corpus import DetectionCorpus, stated_size
from .image_index import Tails
from .label_files import LabelFiles, Labels, Splits, read_split_lists
from .registry import Format, register_format

_MAX_FILE_BYTES = 16 * 2**20


def read(source: Source) -> DetectionCorpus:
    return _FILES.read(source, _parse)


def _listed_splits(root: Path, stems: Tails) -> Splits:
    names = [name for name in file_names(root, ".txt") if "imagesets/main/" in name.lower()]
    return read_split_lists([root / name for name in names], stems)


def _parse(path: str, findings: Findings) -> Labels:
    from defusedxml import DefusedXmlException, ElementTree  # No other format needs it.

    content = read_bytes(path, _MAX_FILE_BYTES)
    try:
        top = ElementTree.fromstring(content)
        for element in top.iter():
            element.tag = element.tag.rpartition("}")[2].lower()
        if top.tag != "annotation":
            raise ValueError("it does not start with <annotation>")
        objects = [*top.iterfind("object"), *top.iterfind("objects/object")]
        annotations = [_object(element) for element in objects]
    except DefusedXmlException as error:
        raise UserError(
            f"{path} declares XML entities, which are not read. Remove them."
        ) from error
    except (ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not a Pascal VOC file: {error}. Save it again.") from error
    size = stated_size(top.findtext("size/width"), top.findtext("size/height"))
    return Labels(annotations, size, top.findtext("filename", "").strip())


def _object(element: Element) -> dict[str, Any]:
    if not (name := clean_name(element.findtext("name", ""))):
        raise ValueError("an object has no <name>")
    # VOC's own scoring ignores the difficult objects.
    is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return dict(_shape(element), name=name, ignore=int(is_difficult))


def _shape(element: Element) -> dict[str, Any]:
    tags = element.iterfind("polygon//*")
    if points := [float(tag.text or "") for tag in tags if re.fullmatch(r"[xy]\d*", tag.tag)]:
        return from_polygons([points])
    if element.find("robndbox") is not None:
        x, y, width, height, angle = _numbers(element, "robndbox", "cx", "cy", "w", "h", "angle")
        return from_rectangle([x - width / 2, y - height / 2, width, height], degrees(angle))
    left, top, right, bottom = _numbers(element, "bndbox", "xmin", "ymin", "xmax", "ymax")
    rotation = element.findtext("attributes/attribute[name='rotation']/value") or 0
    return from_rectangle([left, top, right - left, bottom - top], float(rotation))


def _numbers(element: Element, parent: str, *tags: str) -> list[float]:
    texts = {tag: element.findtext(f"{parent}/{tag}", "") for tag in tags}
    if missing := [tag for tag, text in texts.items() if not text]:
        raise ValueError(f"an object has no <{missing[0]}> in <{parent}>")
    return [float(text) for text in texts.values()]


_FILES = LabelFiles(
    title="Pascal VOC files",
    suffix=".xml",
    sign=re.compile(rb"</?(\w+:)?annotation[\s>]", re.IGNORECASE),
    image_named=lambda path: _parse(path, Findings("")).image_name,
    listed_splits=_listed_splits,
)

register_format(
    Format(
        name="voc",
        task="detection",
        layout="Pascal VOC: JPEGImages/a.jpg with Annotations/a.xml, or a.jpg with a.xml",
        find=_FILES.find,
        read=read,
    )
)
