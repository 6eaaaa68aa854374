"""COCO JSON, as COCO, Roboflow, CVAT, Label Studio and labelme write it."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import count

from ...errors import UserError
from .. import standards
from ..checks import check_images, is_upright
from ..corpus import Corpus, Part, Sample
from ..findings import Findings
from ..images import Header
from ..source import Source
from ..text import path_parts
from .coco_files import CocoFile, Id, as_id, find
from .coco_objects import CocoObject, ObjectReader
from .image_index import ImageIndex
from .registry import Format, register_format

_PLACEHOLDERS = {"_background_", "__background__", "__ignore__"}


@dataclass(kw_only=True)
class CocoCorpus(Corpus):
    """A sample's target is a list of `CocoObject` fields.

    Each split keeps its own file's ids: `names_by_id` has them all, and `category_ids` has the
    one that stands for each class.
    """

    names_by_id: dict[str, dict[Id, str]]
    category_ids: dict[str, dict[str, Id]]
    val_file_names: dict[Id, str]
    has_masks: bool
    has_rle_masks: bool

    def ids_for(self, split: str, classes: list[str]) -> list[Id]:
        """Return an id for each class. Those that the split's file lacks get unused ones."""
        spare = (number for number in count(1) if number not in self.names_by_id[split])
        own = self.category_ids[split]
        return [own[name] if name in own else next(spare) for name in classes]


def read(source: Source) -> CocoCorpus:
    files = {split: CocoFile(location.labels) for split, location in source.needed.items()}
    findings = {split: Findings(split) for split in files}
    is_coco = _is_coco(list(files.values()))
    classes = standards.classes_of("COCO") if is_coco else _classes(files, findings)
    indexes = {folder: ImageIndex(folder) for folder in {w.images for w in source.needed.values()}}
    # A results file can be scored from the annotations alone.
    has_images = not source.val_only or any(indexes.values())
    parts = {
        split: _read_part(
            file,
            indexes[source.needed[split].images] if has_images else None,
            classes,
            findings[split],
        )
        for split, file in files.items()
    }
    masks = [mask for part in parts.values() for mask in _masks(part)]
    if not masks:
        reasons = "".join(f"\n  {finding}" for part in parts.values() for finding in part[1].all())
        raise UserError(
            f"{next(iter(files.values())).path} has no usable object. Check that it is labelled "
            f"and that its images lie under {source.root}.{reasons}"
        )
    has_masks = 2 * masks.count(type(None)) <= len(masks)
    if has_masks and type(None) in masks:
        _note_missing_masks(parts)
    files.setdefault("val", next(iter(files.values())))
    corpus = CocoCorpus(
        layout="COCO JSON",
        classes=classes,
        standard="COCO" if is_coco else None,
        palette=standards.palette_of("COCO") if is_coco else None,
        names_by_id={split: file.names for split, file in files.items()},
        category_ids={split: _category_ids(file, is_coco) for split, file in files.items()},
        val_file_names={key: str(entry["file_name"]) for key, entry in files["val"].images.items()},
        has_images=has_images,
        has_masks=has_masks,
        has_rle_masks=dict in masks,
    )
    corpus.fill(source, parts)
    return corpus


def _is_coco(files: list[CocoFile]) -> bool:
    names = {name for file in files for name in file.names.values()}
    file_names = (str(image["file_name"]) for file in files for image in file.images.values())
    if not standards.has_file_names_of("COCO", file_names):
        return False
    return names <= set(standards.classes_of("COCO"))


def _classes(files: dict[str, CocoFile], findings: dict[str, Findings]) -> list[str]:
    """Sort the classes by name, so that no order or numbering in a file changes a label."""
    used = {file.names[key] for file in files.values() for key in file.used_ids}
    classes = set()
    for split, file in files.items():
        parents = {str(entry.get("supercategory")) for entry in file.categories.values()}
        for key, name in file.names.items():
            is_parent = name in parents and file.categories[key].get("supercategory") != name
            has_namesake = name in used and list(file.names.values()).count(name) > 1
            example = f"{name!r} in {file.path}"
            if has_namesake:
                if _category_ids(file, False)[name] != key:
                    findings[split].add("repaired", "categories of one name, merged", example)
            elif name not in used and (is_parent or name in _PLACEHOLDERS):
                findings[split].add("dropped", "unused parent or background categories", example)
                continue
            classes.add(name)
    # A checkpoint without class names, trained on all of COCO's, has them in COCO's order.
    if len(classes) == len(standards.COCO_IDS) and classes == set(standards.classes_of("COCO")):
        return standards.classes_of("COCO")
    return sorted(classes, key=lambda name: (name.casefold(), name))


def _category_ids(file: CocoFile, is_coco: bool) -> dict[str, Id]:
    ids: dict[str, Id] = {}
    if is_coco:
        pairs = zip(standards.classes_of("COCO"), standards.COCO_IDS, strict=True)
        ids = {name: key for name, key in pairs if key not in file.names}
    used_last = sorted(file.names, key=lambda key: (key in file.used_ids, str(key)))
    return ids | {file.names[key]: key for key in used_last}


def _read_part(
    file: CocoFile, index: ImageIndex | None, classes: list[str], findings: Findings
) -> Part:
    label_of_name = {name: label for label, name in enumerate(classes)}
    labels = {key: label_of_name[file.names[key]] for key in file.used_ids}
    ids_by_path = _locate(file, index, findings)
    paths = sorted(ids_by_path)
    headers = check_images(paths, findings) if index else [Header(1, 1, 1)] * len(paths)
    samples = []
    for path, header in zip(paths, headers, strict=True):
        ids = ids_by_path[path]
        annotations = [entry for key in ids for entry in file.annotations.pop(key, [])]
        if header is None:
            continue
        width, height = _labelled_size(file.images[ids[0]], header, path, findings)
        upright = is_upright(header, (width, height), path, findings) if index else True
        if upright is None:
            continue
        reader = ObjectReader(path, width, height, findings)
        read = (reader.read(entry, labels[as_id(entry["category_id"])]) for entry in annotations)
        objects = sorted(filter(None, read), key=lambda found: found[:4])
        if not objects:
            findings.add("noted", "images without objects", path)
        # Plain tuples pickle several times faster than named ones.
        own_labels, target = tuple(found.label for found in objects), list(map(tuple, objects))
        samples.append(Sample(path, width, height, upright, own_labels, target, ids[0]))
    for key in file.annotations.keys() - file.images.keys():
        for _ in file.annotations[key]:
            findings.add("dropped", "objects on an unlisted image", f"id {key!r} in {file.path}")
    return Part(samples, findings)


def _locate(file: CocoFile, index: ImageIndex | None, findings: Findings) -> dict[str, list[Id]]:
    names = [str(image["file_name"]) for image in file.images.values()]
    ids_by_path: dict[str, list[Id]] = defaultdict(list)
    paths = index.locate(names, file.path) if index else ["/".join(path_parts(n)) for n in names]
    for key, name, path in zip(file.images, names, paths, strict=True):
        if path is None:
            findings.add("dropped", "listed images that are missing", name)
            continue
        if "\\" in name:
            findings.add("repaired", "file names with backslashes", name)
        if path in ids_by_path:
            findings.add("repaired", "images listed twice, merged", path)
        ids_by_path[path].append(key)
    return ids_by_path


def _labelled_size(image: dict, header: Header, path: str, findings: Findings) -> tuple[int, int]:
    width, height = as_id(image.get("width")), as_id(image.get("height"))
    if isinstance(width, int) and isinstance(height, int) and min(width, height) > 0:
        return width, height
    findings.add("repaired", "images without a stated size", path)
    return header.upright_size


def _masks(part: Part) -> list[type]:
    """Return the kind of mask of each object that can be trained on."""
    return [type(mask) for s in part.samples for _, _, crowd, _, mask in s.target if not crowd]


def _note_missing_masks(parts: dict[str, Part]) -> None:
    reason = "objects without a mask, which a mask model neither learns nor is scored on"
    for samples, findings in parts.values():
        for sample in samples:
            for found in map(CocoObject._make, sample.target):
                if found.mask is None and not found.crowd:
                    findings.add("noted", reason, sample.path)


register_format(
    Format(
        name="coco",
        task="detection",
        layout="COCO JSON: annotations/instances_{train,val}.json with the images in train/ and "
        "val/, or a Roboflow, CVAT, Label Studio or labelme export in COCO format",
        find=find,
        read=read,
    )
)
