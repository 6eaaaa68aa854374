"""Time what a first and a second start of training spend on the data.

python benchmarks/data_restart.py TASK [--images 10000 100000]
"""

import argparse
import io
import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from mmengine.registry import DATASETS, DefaultScope
from PIL import Image

from shiftvit_mm.data import prepare_data
from shiftvit_mm.tasks import task_named
from shiftvit_mm.utils.config_files import load_config
from shiftvit_mm.utils.paths import CONFIG_ROOT

SIDE, CLASSES, OBJECTS, ONE_VALIDATED_IN = 32, 80, 7, 25
RNG = np.random.default_rng(0)


def encoded(pixels, kind):
    Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), kind)
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def photo():
    return encoded(RNG.integers(256, size=(SIDE, SIDE, 3)), "JPEG")


def classification(root, split, numbers):
    for n in numbers:
        write(root / f"{split}/{n % CLASSES}/{n}.jpg", photo())


def segmentation(root, split, numbers):
    write(root / "classes.txt", "".join(f"class {n}\n" for n in range(CLASSES)).encode())
    for n in numbers:
        write(root / f"images/{split}/{n}.jpg", photo())
        write(root / f"masks/{split}/{n}.png", encoded(np.eye(SIDE) * (n % CLASSES), "PNG"))


def detection(root, split, numbers):
    shape = dict(bbox=[2, 2, 20, 20], area=200, segmentation=[[2, 2, 22, 2, 22, 22]])
    labels = dict(
        images=[dict(id=n, file_name=f"{n}.jpg", width=SIDE, height=SIDE) for n in numbers],
        categories=[dict(id=n, name=f"class {n}") for n in range(CLASSES)],
        annotations=[
            dict(shape, id=n * OBJECTS + k, image_id=n, category_id=(n + k) % CLASSES)
            for n in numbers
            for k in range(OBJECTS)
        ],
    )
    write(root / f"annotations/instances_{split}.json", json.dumps(labels).encode())
    for n in numbers:
        write(root / f"{split}/{n}.jpg", photo())


def start_seconds(task, root):
    cfg = load_config(CONFIG_ROOT / f"{task.demo.config}.py")
    start = time.perf_counter()
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        data = prepare_data(cfg, task.data, root, training=True)
        for loader in (cfg.train_dataloader, cfg.val_dataloader):
            DATASETS.build(data.bind(loader.dataset))
    return time.perf_counter() - start


def main():
    writers = {writer.__name__: writer for writer in (classification, segmentation, detection)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=writers)
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 100_000])
    args = parser.parse_args()
    for number, count in enumerate([200, *args.images]):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TORCH_HOME"], root = f"{folder}/cache", Path(folder, "data")
            validated = count // ONE_VALIDATED_IN
            writers[args.task](root, "val", range(validated))
            writers[args.task](root, "train", range(validated, count))
            first, second = (start_seconds(task_named(args.task), root) for _ in range(2))
        if number:  # The smallest only imports modules.
            print(f"{count:7} images: first {first:5.2f} s, second {second:5.2f} s", flush=True)


if __name__ == "__main__":
    main()
