"""COCO JSON, with boxes, polygons or RLE masks.

| Layout | Written by |
|---|---|
| `annotations/instances_{train,val}.json`, with images in any folders beside it | COCO, CVAT |
| `{train,valid}/_annotations.coco.json` | Roboflow |
| One file at the top, such as `result.json` | Label Studio, labelme |

The classes are the categories, sorted by name. Those of one name are merged, and unused parents
and `_background_` go.
"""

from collections import Counter, defaultdict

from .. import standards
from ..findings import Findings
from ..source import Source
from ..text import path_parts
from .coco_dialects import normalise
from .coco_files import CocoFile, Id, as_id, find
from .detection_corpus import (
    PLACEHOLDERS,
    CorpusBuilder,
    DetectionCorpus,
    LabelledImage,
    sorted_classes,
    stated_size,
)
from .image_index import ImageIndex
from .registry import Format, register_format


def read(source: Source) -> DetectionCorpus:
    files = {split: CocoFile(location.labels) for split, location in source.needed.items()}
    findings = {split: Findings(split) for split in files}
    is_coco = _is_coco(list(files.values()))
    classes = standards.classes_of("COCO") if is_coco else _classes(files, findings)
    indexes = {folder: ImageIndex(folder) for folder in {w.images for w in source.needed.values()}}
    # A results file can be scored from the annotations alone.
    has_images = any(indexes.values())
    builder = CorpusBuilder(source, classes, findings, has_images=has_images)
    for split, file in files.items():
        normalise(file, findings[split], keeps_crowds=is_coco)
        index = indexes[source.needed[split].images] if has_images else None
        builder.add(split, _images(file, index, findings[split]))
    files.setdefault("val", next(iter(files.values())))
    return builder.build(
        [file.path for file in files.values()],
        layout="COCO JSON",
        standard="COCO" if is_coco else None,
        palette=standards.palette_of("COCO") if is_coco else None,
        names_by_id={split: file.names for split, file in files.items()},
        category_ids={split: _category_ids(file, is_coco) for split, file in files.items()},
        val_file_names={key: str(entry["file_name"]) for key, entry in files["val"].images.items()},
    )


def _is_coco(files: list[CocoFile]) -> bool:
    """Tell COCO's own labels from a user's labels on its photos, which are numbered anew."""
    file_names = (str(image["file_name"]) for file in files for image in file.images.values())
    if not standards.has_file_names_of("COCO", file_names):
        return False
    public = dict(zip(standards.COCO_IDS, standards.classes_of("COCO"), strict=True))
    return all(
        file.names.items() <= public.items() or {*file.names.values()} == {*public.values()}
        for file in files
    )


def _classes(files: dict[str, CocoFile], findings: dict[str, Findings]) -> list[str]:
    """Sort the classes by name, so that no order or numbering in a file changes a label."""
    used = {file.names[key] for file in files.values() for key in file.used_ids}
    classes = set()
    for split, file in files.items():
        parents = {str(entry.get("supercategory")) for entry in file.categories.values()}
        uses, ids = Counter(file.names.values()), _category_ids(file, False)
        for key, name in file.names.items():
            is_parent = name in parents and file.categories[key].get("supercategory") != name
            has_namesake = name in used and uses[name] > 1
            example = f"{name!r} in {file.path}"
            if has_namesake:
                if ids[name] != key:
                    findings[split].add("repaired", "categories of one name, merged", example)
            elif name not in used and (is_parent or name in PLACEHOLDERS):
                findings[split].add("dropped", "unused parent or background categories", example)
                continue
            classes.add(name)
    # A checkpoint without class names, trained on all of COCO's, has them in COCO's order.
    if len(classes) == len(standards.COCO_IDS) and classes == set(standards.classes_of("COCO")):
        return standards.classes_of("COCO")
    return sorted_classes(classes)


def _category_ids(file: CocoFile, is_coco: bool) -> dict[str, Id]:
    ids: dict[str, Id] = {}
    if is_coco:
        pairs = zip(standards.classes_of("COCO"), standards.COCO_IDS, strict=True)
        ids = {name: key for name, key in pairs if key not in file.names}
    used_last = sorted(file.names, key=lambda key: (key in file.used_ids, str(key)))
    return ids | {file.names[key]: key for key in used_last}


def _images(file: CocoFile, index: ImageIndex | None, findings: Findings) -> list[LabelledImage]:
    images = []
    for path, ids in _locate(file, index, findings).items():
        entries = [entry for key in ids for entry in file.annotations.pop(key, [])]
        for entry in entries:
            entry["name"] = file.names[as_id(entry["category_id"])]
        size = stated_size(file.images[ids[0]].get("width"), file.images[ids[0]].get("height"))
        if not size:
            findings.add("repaired", "images without a stated size", path)
        images.append(LabelledImage(path, ids[0], size, entries))
    for key in file.annotations.keys() - file.images.keys():
        for _ in file.annotations[key]:
            findings.add("dropped", "objects on an unlisted image", f"id {key!r} in {file.path}")
    return images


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


register_format(
    Format(
        name="coco",
        task="detection",
        layout="COCO JSON: annotations/instances_{train,val}.json with the images in train/ and "
        "val/, or a Roboflow, CVAT, Label Studio or labelme export in COCO format",
        find=find,
        read=read,
        priority=3,
    )
)
