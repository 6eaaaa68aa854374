"""The normal form of every detection format, in which objects are checked and repaired."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from ...errors import UserError
from ..checks import check_images, is_upright
from ..corpus import Corpus, Part, Sample
from ..findings import Findings
from ..plain_pickle import storable
from ..source import Source
from .coco_files import Id, as_id
from .coco_objects import CocoObject, ObjectReader, corners_of, in_pixels
from .unused_files import fill_and_count_unused

IGNORE = "__ignore__"
PLACEHOLDERS = {"_background_", "__background__", IGNORE}

Size = tuple[int, int]


class LabelledImage(NamedTuple):
    """An image as its labels describe it.

    Args:
        path: The image's file, which `ImageIndex.locate` finds from a name in a label file.
        image_id: Its id in a results file, from `image_ids`.
        size: The width and height that the labels state. None takes the image's own.
        annotations: Each has COCO's keys, as `from_rectangle` and `from_polygons` write them, and
            its class under `name`. With `is_fraction` its numbers are fractions of the image's
            size; with `is_rectangle` its box was drawn as a shape.
    """

    path: str
    image_id: Id
    size: Size | None
    annotations: list[dict[str, Any]]


@storable
@dataclass(kw_only=True)
class DetectionCorpus(Corpus):
    """A sample's target is a list of `CocoObject` fields. Its labels leave out the crowds.

    Each split keeps its own file's ids: `names_by_id` has them all, and `category_ids` has the
    one that stands for each class. `regions` has, by image, the shapes that mark no object.
    """

    names_by_id: dict[str, dict[Id, str]]
    category_ids: dict[str, dict[str, Id]]
    val_file_names: dict[Id, str]
    has_masks: bool
    has_rle_masks: bool
    regions: dict[str, list[tuple[str, CocoObject]]] = field(default_factory=dict)

    def ids_for(self, split: str, classes: list[str]) -> list[Id]:
        """Return an id for each class. Those that the split's file lacks get unused ones."""
        spare = (number for number in count(1) if number not in self.names_by_id[split])
        own = self.category_ids[split]
        return [own[name] if name in own else next(spare) for name in classes]


def sorted_classes(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (name.casefold(), name))


def stated_size(width: Any, height: Any) -> Size | None:
    width, height = as_id(width), as_id(height)
    is_valid = isinstance(width, int) and isinstance(height, int) and min(width, height) > 0
    return (width, height) if is_valid else None


class CorpusBuilder:
    """Checks the labelled images of each split, and makes a corpus of them.

    Call `add` for each split in `source.needed`, and then `build`.

    Args:
        source: The dataset.
        classes: The class names, as `sorted_classes` orders them if the format has no order.
        findings: A `Findings` for each split, with whatever the format has dropped already.
        has_images: False for labels whose images are absent.
    """

    def __init__(
        self,
        source: Source,
        classes: list[str],
        findings: dict[str, Findings],
        *,
        has_images: bool = True,
    ) -> None:
        self._source, self._classes, self._findings = source, classes, findings
        self._has_images = has_images
        self._labels = {name: label for label, name in enumerate(classes)}
        self._parts: dict[str, Part] = {}
        self._paths: list[str] = []
        self._file_names: dict[str, dict[Id, str]] = {}
        self._rectangles: set[tuple[str, CocoObject]] = set()
        self._regions: dict[str, list[tuple[str, CocoObject]]] = defaultdict(list)

    def add(self, split: str, images: list[LabelledImage]) -> None:
        findings, samples = self._findings[split], []
        images.sort(key=lambda image: image.path)
        paths = [image.path for image in images]
        self._paths += paths
        self._file_names[split] = {image.image_id: image.path for image in images}
        headers = check_images(paths, findings) if self._has_images else [None] * len(paths)
        for image, header in zip(images, headers, strict=True):
            size = image.size or (header.upright_size if header else (1, 1))
            upright = header and is_upright(header, size, image.path, findings)
            if upright is None and self._has_images:
                continue
            objects = self._objects(image, size, findings)
            image.annotations.clear()  # They take several times the memory of the objects.
            if not objects:
                findings.add("noted", "images without objects", image.path)
            labels = tuple(found.label for found in objects if not found.crowd)
            # Plain tuples pickle several times faster than named ones.
            target = list(map(tuple, objects))
            samples.append(
                Sample(image.path, *size, upright is not False, labels, target, image.image_id)
            )
        self._parts[split] = Part(samples, findings)

    def build(
        self, label_files: list[str], layout: str, names: dict[Id, str] | None = None, **fields: Any
    ) -> DetectionCorpus:
        """Split and fill the corpus, and count the folder's unused files.

        Args:
            label_files: The files that were read for labels.
            layout: The format's name in the report.
            names: The classes by their ids in a results file. The default counts from 1.
            **fields: Others of `DetectionCorpus`, where the format knows better than the defaults.
        """
        names = names or dict(enumerate(self._classes, 1))
        fields = (
            dict(
                layout=layout,
                names_by_id=dict(train=names, val=names),
                category_ids={
                    s: {name: key for key, name in names.items()} for s in ("train", "val")
                },
                val_file_names=self._file_names["val" if "val" in self._parts else "train"],
            )
            | fields
        )
        kinds = Counter(
            (label, type(mask))
            for part in self._parts.values()
            for sample in part.samples
            for label, _, crowd, _, mask in sample.target
            if not crowd
        )
        if not kinds:
            reasons = "".join(f"\n  {f}" for some in self._findings.values() for f in some.all())
            raise UserError(
                f"{label_files[0]} has no usable object. Check that it is labelled and that its "
                f"images lie under {self._source.root}.{reasons}"
            )
        bare = sum(number for (_, kind), number in kinds.items() if kind is type(None))
        outlined = {label for label, kind in kinds if kind is not type(None)}
        outlined |= {found.label for _, found in self._rectangles}
        # A mask model would never learn a class that has only boxes.
        has_masks = 2 * bare <= kinds.total() and all(label in outlined for label, _ in kinds)
        if has_masks and bare:
            self._settle_missing_masks()
        corpus = DetectionCorpus(
            classes=self._classes,
            has_images=self._has_images,
            has_masks=has_masks,
            has_rle_masks=any(kind is dict for _, kind in kinds),
            regions=dict(self._regions),
            **fields,
        )
        fill_and_count_unused(corpus, self._source, self._parts, [*label_files, *self._paths])
        return corpus

    def _objects(self, image: LabelledImage, size: Size, findings: Findings) -> list[CocoObject]:
        reader, objects = ObjectReader(image.path, *size, findings), []
        for annotation in image.annotations:
            if annotation.get("is_fraction"):
                annotation = in_pixels(annotation, *size)
            if not (found := reader.read(annotation, self._labels.get(annotation["name"], -1))):
                continue
            if found.label < 0:
                findings.add("noted", "shapes marked as background or to be ignored", image.path)
                self._regions[image.path].append((annotation["name"], found))
                continue
            if found.mask is None and annotation.get("is_rectangle"):
                self._rectangles.add((image.path, found))
            objects.append(found)
        return sorted(objects, key=lambda found: found[:4])

    def _settle_missing_masks(self) -> None:
        ignored = "objects without a mask, which a mask model neither learns nor is scored on"
        filled = "rectangles among outlines, which are their own masks"
        for samples, findings in self._parts.values():
            for sample in samples:
                for index, found in enumerate(map(CocoObject._make, sample.target)):
                    if found.mask or found.crowd:
                        continue
                    if (sample.path, found) in self._rectangles:
                        findings.add("repaired", filled, sample.path)
                        outline = array("d", corners_of(found.box)).tobytes()
                        sample.target[index] = tuple(found._replace(mask=[outline]))
                    else:
                        findings.add("noted", ignored, sample.path)
