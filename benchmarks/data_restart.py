"""Time what a first and a second start of training spend on the data.

python benchmarks/data_restart.py [FORMAT ...] [--images 10000 100000] [--keep DIR] [--second-only]
"""

import argparse
import io
import json
import os
import shutil
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
from mmengine.registry import DATASETS, DefaultScope
from PIL import Image

from shiftvit_mm.data import prepare_data
from shiftvit_mm.tasks import task_named
from shiftvit_mm.utils.config_files import load_config
from shiftvit_mm.utils.paths import CONFIG_ROOT

SIDE, CLASSES, OBJECTS, ONE_VALIDATED_IN = 32, 80, 7, 25
CLASS_LIST = "".join(f"class {n}\n" for n in range(CLASSES))


def encoded(pixels, kind):
    Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), kind)
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


@cache
def photo(number):
    return encoded(np.random.default_rng(number).integers(256, size=(SIDE, SIDE, 3)), "JPEG")


def labels_of(number):
    return [(number + k) % CLASSES for k in range(OBJECTS)]


def class_folders(root, split, numbers):
    for n in numbers:
        write(root / f"{split}/{n % CLASSES}/{n}.jpg", photo(n))


def masks(root, split, numbers):
    write(root / "classes.txt", CLASS_LIST)
    files = [encoded(np.eye(SIDE) * label, "PNG") for label in range(CLASSES)]
    for n in numbers:
        write(root / f"images/{split}/{n}.jpg", photo(n))
        write(root / f"masks/{split}/{n}.png", files[n % CLASSES])


def coco(root, split, numbers):
    shape = dict(bbox=[2, 2, 20, 20], area=200, segmentation=[[2, 2, 22, 2, 22, 22]])
    labels = dict(
        images=[dict(id=n, file_name=f"{n}.jpg", width=SIDE, height=SIDE) for n in numbers],
        categories=[dict(id=n, name=f"class {n}") for n in range(CLASSES)],
        annotations=[
            dict(shape, id=n * OBJECTS + k, image_id=n, category_id=label)
            for n in numbers
            for k, label in enumerate(labels_of(n))
        ],
    )
    write(root / f"annotations/instances_{split}.json", json.dumps(labels))
    for n in numbers:
        write(root / f"{split}/{n}.jpg", photo(n))


def yolo(root, split, numbers):
    write(root / "classes.txt", CLASS_LIST)
    for n in numbers:
        rows = (f"{label} 0.1 0.1 0.7 0.1 0.7 0.7\n" for label in labels_of(n))
        write(root / f"labels/{split}/{n}.txt", "".join(rows))
        write(root / f"images/{split}/{n}.jpg", photo(n))


def voc(root, split, numbers):
    box = "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>22</xmax><ymax>22</ymax></bndbox>"
    for n in numbers:
        objects = (f"<object><name>class {label}</name>{box}</object>" for label in labels_of(n))
        write(root / f"{split}/{n}.xml", f"<annotation>{''.join(objects)}</annotation>")
        write(root / f"{split}/{n}.jpg", photo(n))


def labelme(root, split, numbers):
    shape = dict(shape_type="polygon", points=[[2, 2], [22, 2], [22, 22]])
    for n in numbers:
        shapes = [dict(shape, label=f"class {label}") for label in labels_of(n)]
        labels = dict(shapes=shapes, imagePath=f"{n}.jpg", imageWidth=SIDE, imageHeight=SIDE)
        write(root / f"{split}/{n}.json", json.dumps(labels))
        write(root / f"{split}/{n}.jpg", photo(n))


TASKS = {
    class_folders: "classification",
    masks: "segmentation",
    **dict.fromkeys((coco, yolo, voc, labelme), "detection"),
}
WRITERS = {writer.__name__: writer for writer in TASKS}


def generated(writer, count, folder):
    """Return the dataset's folder, which is written only once."""
    root, done = folder / "data", folder / "done"
    if not done.exists():
        validated = count // ONE_VALIDATED_IN
        writer(root, "val", range(validated))
        writer(root, "train", range(validated, count))
        done.touch()
        time.sleep(0.1)  # The newest files are never cached.
    return root


def start_seconds(task, root):
    cfg = load_config(CONFIG_ROOT / f"{task.demo.config}.py")
    start = time.perf_counter()
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        data = prepare_data(cfg, task.data, root, training=True)
        for loader in (cfg.train_dataloader, cfg.val_dataloader):
            DATASETS.build(data.bind(loader.dataset))
    return time.perf_counter() - start


def report(name, count, folder, second_only):
    task, root = task_named(TASKS[WRITERS[name]]), generated(WRITERS[name], count, folder)
    os.environ["TORCH_HOME"] = str(folder / "cache")
    if not second_only:
        shutil.rmtree(folder / "cache", ignore_errors=True)
    first, second = (start_seconds(task, root) for _ in range(2))
    times = f"first {first:5.2f} s, " * (not second_only) + f"second {second:5.2f} s"
    return f"{name:13} {count:7} images: {times}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", choices=[[], *WRITERS], metavar="FORMAT")
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--keep", type=Path, help="where to keep the files and caches between runs")
    parser.add_argument("--second-only", action="store_true", help="do not empty a kept cache")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        top = args.keep or Path(temporary)
        for name in args.formats or WRITERS:
            report(name, 200, top / f"{name}_200", False)  # This only imports modules.
            for count in args.images:
                print(report(name, count, top / f"{name}_{count}", args.second_only), flush=True)


if __name__ == "__main__":
    main()
