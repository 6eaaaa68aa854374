"""The outlines of any detection format, painted into label maps as they are loaded.

Small shapes lie over large ones, on a class 0 called `background`. The box of an object without a
mask, and labelme's `__ignore__`, are unlabelled. To see the result, run
`check_data DIR --task seg --sheet samples.jpg`.
"""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from hotcoco import mask as rle

from ...errors import UserError
from ..corpus import Corpus, Sample, Split
from ..plain_pickle import storable
from ..source import Location, Source
from .coco_objects import CocoObject, as_rle, coco_segmentation, corners_of
from .detection_corpus import IGNORE, PLACEHOLDERS, DetectionCorpus
from .mask_folders import MaskCorpus
from .mask_values import IGNORED, MaskCoding
from .registry import Format, Match, formats_of, match_formats, register_format

_BACKGROUND = "background"


@storable
@dataclass(frozen=True)
class _Painter(MaskCoding):
    def read(self, target: Any) -> np.ndarray:
        """`target` is the image's size, and the code and mask of each shape from the bottom up."""
        width, height, shapes = target
        labels = np.full((height, width), self.labels[0], np.uint8)
        for code, outline in shapes:
            labels[rle.decode(as_rle(outline, width, height)).view(bool)] = self.labels[code]
        return labels


def _detection_formats(root: Path) -> list[Match]:
    return match_formats(formats_of("detection"), [root])


def find(root: Path) -> dict[str, Location]:
    return next((match.splits for match in _detection_formats(root)), {})


def read(source: Source) -> MaskCorpus:
    if not (found := _detection_formats(Path(source.root))):
        raise UserError(f"{source.root} no longer holds outlines. Put them back, or pass --data.")
    objects = cast(DetectionCorpus, found[0].format.read(source))
    if not objects.has_masks:
        raise UserError(
            f"{source.root} holds detection data, with too few outlines to paint label maps. Use "
            "a detection config, or outline the objects."
        )
    names = [name for name in objects.classes if name.lower() not in {_BACKGROUND, *PLACEHOLDERS}]
    codes = {name: code for code, name in enumerate([_BACKGROUND, *names])}
    if len(codes) > IGNORED:
        raise UserError(f"{source.root} has {len(codes)} classes. The limit is {IGNORED}.")
    shared = {field.name: getattr(objects, field.name) for field in fields(Corpus)}
    return replace(
        MaskCorpus(**shared, coding=_Painter({code: code for code in (*codes.values(), IGNORED)})),
        layout=f"{objects.layout}, painted into label maps",
        classes=list(codes),
        standard=None,
        palette=None,
        splits={
            name: Split([_paintable(s, objects, codes) for s in split], split.special_headers)
            for name, split in objects.splits.items()
        },
    )


def _paintable(sample: Sample, corpus: DetectionCorpus, codes: dict[str, int]) -> Sample:
    objects = map(CocoObject._make, sample.target)
    named = [(corpus.classes[found.label], found) for found in objects]
    named += corpus.regions.get(sample.path, [])
    shapes: list[tuple[int, Any]] = []
    # Small shapes lie on large ones, so that no order in a file changes a pixel.
    for name, found in sorted(named, key=lambda pair: (bool(pair[1].mask), -pair[1].area)):
        if found.mask:
            code = IGNORED if name == IGNORE else codes.get(name, 0)
            shapes.append((code, coco_segmentation(found.mask)))
        else:  # Somewhere in this box lies an object.
            box = np.clip(corners_of(found.box), 0, max(sample.width, sample.height))
            shapes.append((IGNORED, [box.tolist()]))
    labels = tuple(sorted({0, *(code for code, _ in shapes)} - {IGNORED}))
    return sample._replace(labels=labels, target=(sample.width, sample.height, shapes))


register_format(
    Format(
        name="painted_outlines",
        task="segmentation",
        layout="outlines in COCO, YOLO, labelme or Pascal VOC files",
        find=find,
        read=read,
        is_derived=True,
    )
)
