"""Fill the public layout of COCO, ADE20K or ImageNet by repeating the photos of a part of it.

Each writer takes the part's folder, the new folder, and the numbers of training and validation
images. Both splits repeat the part's training photos. It returns the validation photos' folder.
"""

import json
import shutil
from collections import defaultdict
from itertools import cycle, islice


def _repeat(items, count):
    return enumerate(islice(cycle(items), count), start=1)


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def write_coco(part, root, train, val):
    content = json.loads((part / "annotations/instances_train2017.json").read_bytes())
    objects = defaultdict(list)
    for annotation in content["annotations"]:
        objects[annotation["image_id"]].append(annotation)
    (root / "annotations").mkdir(parents=True)
    for split, count in ("train2017", train), ("val2017", val):
        images, annotations = [], []
        for number, image in _repeat(content["images"], count):
            images.append(image | dict(id=number, file_name=f"{number:012}.jpg"))
            _copy(part / "train2017" / image["file_name"], root / split / images[-1]["file_name"])
            for annotation in objects[image["id"]]:
                annotations.append(annotation | dict(id=len(annotations) + 1, image_id=number))
        copy = {"info": {}, **content, "images": images, "annotations": annotations}
        (root / f"annotations/instances_{split}.json").write_text(json.dumps(copy))
    return root / "val2017"


def write_ade20k(part, root, train, val):
    source = "training" if (part / "images/training").is_dir() else "validation"
    photos = sorted((part / "images" / source).glob("*.jpg"))
    for split, short, count in ("training", "train", train), ("validation", "val", val):
        for number, photo in _repeat(photos, count):
            mask, stem = part / "annotations" / source / f"{photo.stem}.png", f"{short}_{number:08}"
            _copy(photo, root / "images" / split / f"ADE_{stem}.jpg")
            _copy(mask, root / "annotations" / split / f"ADE_{stem}.png")
    return root / "images/validation"


def write_imagenet(part, root, train, val):
    entries = [line.split() for line in (part / "meta/train.txt").read_text().splitlines()]
    (root / "meta").mkdir(parents=True)
    for split, count in ("train", train), ("val", val):
        lines = []
        for number, (name, label) in _repeat(entries[:: max(1, len(entries) // count)], count):
            stem = f"{name[:9]}_{number}" if split == "train" else f"ILSVRC2012_val_{number:08}"
            _copy(part / "train" / name, root / split / f"{stem}.JPEG")
            lines.append(f"{stem}.JPEG {label}\n")
        (root / f"meta/{split}.txt").write_text("".join(lines))
    return root / "val"
