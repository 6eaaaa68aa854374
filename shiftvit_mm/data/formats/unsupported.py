"""Name the label files that no format reads, so that their folder is not taken for classes."""

import re
from collections import Counter
from pathlib import Path

from ...errors import UserError
from ..listing import IMAGE_SUFFIXES, file_names, image_names, is_image
from ..text import peek

_FILES_TRIED_PER_FOLDER = 8
_NUMBER = r"-?[\d.]+"
_IMAGE_NAME = rf"(?i:\w\.({'|'.join(suffix[1:] for suffix in IMAGE_SUFFIXES)})\b)"
# The name of each format, the suffixes of its files, and what such a file holds at either end.
_SIGNS: list[tuple[str, str | tuple[str, ...], str]] = [
    ("CVAT XML", ".xml", r"<annotations[\s>]"),
    ("COCO panoptic", ".json", r'"segments_info"'),
    ("Label Studio JSON", ".json", r'"(from_name|completed_by|annotation_id)"'),
    ("VGG Image Annotator (VIA)", (".json", ".csv"), r"shape_attributes|_via_"),
    ("CreateML JSON", ".json", r'(?s)\A\[.*"coordinates"'),
    ("Supervisely JSON", ".json", r'"(classTitle|geometryType)"'),
    ("Datumaro JSON", ".json", r'(?s)"label_id"|"categories".{0,40}"label"\s*:\s*\{'),
    ("BDD100K JSON", ".json", r'"(box2d|poly2d)"'),
    ("LVIS JSON", ".json", r'"not_exhaustive_category_ids"'),
    ("Cityscapes polygons", ".json", r'"imgHeight"'),
    ("GeoJSON", (".json", ".geojson"), r'"FeatureCollection"'),
    ("DOTA", ".txt", rf"(?m)^({_NUMBER} +){{8}}[A-Za-z]"),
    ("KITTI", ".txt", rf"(?m)^[A-Za-z_]+( +{_NUMBER}){{14}}"),
    ("MOT or VisDrone", ".txt", rf"(?m)^({_NUMBER},){{7,9}}{_NUMBER},?\s*$"),
    ("Open Images CSV", ".csv", r"\AImageID,.*LabelName"),
    ("CSV of boxes", ".csv", r"(?i)\A.*\b(x_?min|bbox)"),
    ("TFRecord", (".tfrecord", ".tfrecords", ".record"), ""),
    ("Parquet", ".parquet", ""),
    ("a table of images and labels", (".csv", ".tsv", ".jsonl"), _IMAGE_NAME),
    ("a list of images and labels", ".txt", rf"(?m){_IMAGE_NAME}[ \t,;]+\w+\s*$"),
    ("a list of images and labels", ".json", rf'(?s){_IMAGE_NAME}".*{_IMAGE_NAME}"'),
]
# The lists that go with class folders.
_IS_READ = re.compile(r"(^|/)meta/[^/]*$")
_SIDECAR_SUFFIXES = (".txt", ".xml", ".json", ".csv", ".mat", ".npy", ".npz", ".pts")
_CURE = "Export the labels as COCO JSON, YOLO, labelme, Pascal VOC, PNG masks or class folders."


def refuse_unsupported(root: Path) -> None:
    """Raise a `UserError` if the folder holds labels."""
    others = [name for name in file_names(root) if not (is_image(name) or _IS_READ.search(name))]
    tried: Counter[tuple[str, str]] = Counter()
    for name in others:
        kind = name.rpartition("/")[0], name.rpartition(".")[2]
        tried[kind] += 1
        if tried[kind] > _FILES_TRIED_PER_FOLDER:
            continue
        for title, suffixes, sign in _SIGNS:
            if name.lower().endswith(suffixes) and re.search(sign.encode(), peek(root / name)):
                raise UserError(
                    f"{root / name} holds labels as {title}, a format that is not read. {_CURE} "
                    "If the folders are the classes, move this file away."
                )
    sidecars = [name for name in others if name.lower().endswith(_SIDECAR_SUFFIXES)]
    images = image_names(root) if sidecars else []
    stems = {Path(name).stem for name in images} | {Path(name).name for name in images}
    for name in sidecars:
        if Path(name).stem in stems:
            raise UserError(
                f"{root / name} is named after an image, and seems to hold its labels in an "
                f"unknown format. {_CURE} If the folders are the classes, move such files away."
            )
