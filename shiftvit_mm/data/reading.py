"""Recognise a folder's layout, and read each dataset once."""

from pathlib import Path
from types import ModuleType

from ..errors import UserError
from ..tasks import Task
from ..utils.gc import gc_paused
from .corpus import Corpus
from .formats import class_folders, coco, mask_folders
from .source import Location, Source, subfolders

_FORMATS: dict[Task, ModuleType] = {
    Task.DETECTION: coco,
    Task.SEGMENTATION: mask_folders,
    Task.CLASSIFICATION: class_folders,
}
EXPECTED_LAYOUT = {
    Task.DETECTION: "COCO JSON: annotations/instances_{train,val}.json with the images in train/ "
    "and val/, or a Roboflow, CVAT, Label Studio or labelme export in COCO format",
    Task.SEGMENTATION: "images/{train,val}/a.jpg with masks/{train,val}/a.png and a classes.txt, "
    "or the layout of ADE20K or VOC",
    Task.CLASSIFICATION: "{train,val}/CLASS/a.jpg, or train/ and val/ with meta/{train,val}.txt",
}
DEMO_HINT = "To try it on generated data, run `make demo` or `shiftvit-mm demo`."

_latest: dict[tuple[Task, Source], Corpus] = {}


def recognise(folder: Path, task: Task | None) -> tuple[Task, Path, dict[str, Location]]:
    """Return the task that a folder is laid out for, the dataset's root and its splits."""
    root = folder.expanduser().absolute()
    if not root.is_dir():
        raise UserError(f"There is no folder {folder}. {expected(task)}")
    found = _find(root, task)
    # Archives unpack into a folder of their own, as VOCdevkit/VOC2012 does.
    for _ in range(2):
        if not found and len(inner := subfolders(root)) == 1:
            root = inner[0]
            found = _find(root, task)
    if not found:
        raise UserError(f"No labelled images were recognised in {folder}. {expected(task)}")
    if task and task not in found:
        other = next(iter(found))
        raise UserError(
            f"{folder} holds {other} data, but {task} data is needed. Use a {other} config, or "
            f"other data. {expected(task)}"
        )
    if len(found) > 1:
        choices = " or ".join(f"--task {each.short_name}" for each in found)
        raise UserError(f"{folder} holds data for {' and '.join(found)}. Choose with {choices}.")
    task, splits = found.popitem()
    return task, root, splits


def _find(root: Path, task: Task | None) -> dict[Task, dict[str, Location]]:
    # Almost any folder of folders passes for class folders, so that reading comes last.
    explicit = [each for each in _FORMATS if _FORMATS[each] is not class_folders]
    for tasks in ([task] if task in explicit else [], explicit, list(_FORMATS)[-1:]):
        if found := {each: splits for each in tasks if (splits := _FORMATS[each].find(root))}:
            return found
    return {}


def expected(task: Task | None) -> str:
    layouts = "".join(f"\n  {each}: {EXPECTED_LAYOUT[each]}" for each in ([task] if task else Task))
    return f"Expected for{layouts}\n{DEMO_HINT}"


def missing_data(task: Task, path: str) -> UserError:
    return UserError(
        f"The config's dataset is missing: there is no {path}. Put it there, or pass --data DIR. "
        f"{expected(task)}"
    )


def read_corpus(task: Task, source: Source) -> Corpus:
    """Read a dataset afresh, and keep it for the loaders and metrics that are built next."""
    _latest.clear()
    for location in source.needed.values():
        for path in filter(None, (location.labels, location.images, location.listing)):
            if not Path(path).exists():
                raise missing_data(task, path)
    with gc_paused():
        corpus = _latest[task, source] = _FORMATS[task].read(source)
    return corpus


def shared_corpus(task: Task, source: Source) -> Corpus:
    return _latest.get((task, source)) or read_corpus(task, source)
