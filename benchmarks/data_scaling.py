"""Measure how the check grows: each case at one size, and at ten times that.

python benchmarks/data_scaling.py [CASE ...]
"""

import argparse
import json
import resource
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from shiftvit_mm.apis.check_data import check_data

SIDE = 16
BOX = "<bndbox><xmin>4</xmin><ymin>4</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
RNG = np.random.default_rng(0)


def write(path, content=None):
    """Write text, or else an image unlike any other."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        cv2.imwrite(str(path), RNG.integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8))
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))


def coco(root, names, classes):
    images = [dict(id=n, file_name=name, width=SIDE, height=SIDE) for n, name in enumerate(names)]
    # Each name is given to two categories.
    categories = [dict(id=n, name=f"class {n // 2}") for n in range(classes)]
    objects = [
        dict(image_id=n % len(names), category_id=n % classes, bbox=[4, 5, 3, 2], area=6)
        for n in range(max(len(names), classes))
    ]
    for name in names:
        write(root / name)
    write(root / "result.json", dict(images=images, categories=categories, annotations=objects))


def coco_namesakes(root, count):
    coco(root, [f"clip{n}/frame.jpg" for n in range(count)], 2)


def coco_classes(root, count):
    coco(root, [f"{n}.jpg" for n in range(10)], count)


def yolo(root, count, name="{}"):
    stems = [name.format(n) for n in range(count)]
    for stem in stems:
        write(root / f"images/{stem}.jpg")
        write(root / f"labels/{stem}.txt", "0 .5 .5 .2 .2")
    write(root / "train.txt", "".join(f"data/images/{stem}.jpg\n" for stem in stems))


def yolo_classes(root, count):
    yolo(root, 10)
    write(root / "data.yaml", f"names: {[f'class {n}' for n in range(count)]}")


def labelme(root, count):
    for n in range(count):
        shape = dict(label=f"class {n}", points=[[1, 1], [9, 1], [9, 9]])
        write(root / f"clip{n}/frame.jpg")
        write(root / f"clip{n}/frame.json", dict(shapes=[shape]))


def voc(root, count):
    for n in range(count):
        write(root / f"camera/clip{n}/frame.jpg")
        content = f"<annotation><object><name>class {n}</name>{BOX}</object></annotation>"
        write(root / f"drawn/clip{n}/frame.xml", content)


def masks(root, count):
    for n in range(count):
        write(root / f"clip{n}/frame.jpg")
        cv2.imwrite(str(root / f"clip{n}/frame_mask.png"), np.eye(SIDE, dtype=np.uint8))


def class_folders(root, count):
    for n in range(count):
        write(root / f"class {n // 2}/{n % 2}.jpg")


def roboflow_csv(root, count):
    rows = [f"clip{n}/frame.jpg,{n % 2},{1 - n % 2}" for n in range(count)]
    for row in rows:
        write(root / row.partition(",")[0])
    write(root / "_classes.csv", "\n".join(["filename,a,b", *rows]))


# In labelme and voc, the images, the classes and the files of one name all grow.
CASES = dict(
    coco_namesakes=(coco_namesakes, 300),
    coco_classes=(coco_classes, 1300),
    yolo=(yolo, 300),
    yolo_namesakes=(partial(yolo, name="clip{}/frame"), 300),
    yolo_classes=(yolo_classes, 1300),
    labelme=(labelme, 300),
    voc=(voc, 300),
    masks=(masks, 300),
    class_folders=(class_folders, 300),
    roboflow_csv=(roboflow_csv, 300),
)


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def peak_memory(folder):
    tracemalloc.start()
    check_data(folder)
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    return peak


def measure(make, count):
    """Return the CPU seconds of one check, and the peak MiB of Python's heap in others."""
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder), count)
        # Python's table of interned names doubles now and then, which is no cost of the check.
        peak = min(peak_memory(folder) for _ in range(2))
        start = cpu_seconds()
        check_data(folder)
        return cpu_seconds() - start, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    for name in parser.parse_args().cases:
        make, count = CASES[name]
        measure(make, 20)  # The first check imports modules.
        (time, memory), (more_time, more_memory) = (measure(make, n) for n in (count, 10 * count))
        print(
            f"{name:15} {10 * count:6}: {more_time:5.2f} s ({more_time / time:4.1f}x), "
            f"{more_memory:5.1f} MiB ({more_memory / memory:4.1f}x)",
            flush=True,
        )


if __name__ == "__main__":
    main()
