"""One scene, written as each labelling tool would write it."""

import json
import zlib
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple
from xml.sax.saxutils import escape

import numpy as np
from data_builders import HEIGHT, WIDTH, save_image


class Thing(NamedTuple):
    name: str
    x: int
    y: int
    width: int
    height: int

    @property
    def points(self):
        right, bottom = self.x + self.width, self.y + self.height
        return [[self.x, self.y], [right, self.y], [right, bottom], [self.x, bottom]]


NUT, BOLT = Thing("nut", 4, 6, 12, 10), Thing("bolt", 28, 8, 10, 16)
NAMES = ["nut", "bolt"]
# Each split's images, and the things on each.
SCENE = {
    split: {f"{split}{n}": [NUT, BOLT] for n in range(count)}
    for split, count in dict(train=3, val=2).items()
}


@dataclass(frozen=True)
class Style:
    """What differs between tools, systems and people."""

    train: str = "train"
    val: str = "val"
    suffix: str = ".jpg"
    slash: str = "/"
    gap: str = " "
    comma: str = ","
    newline: str = "\n"
    encoding: str = "utf-8"
    case: object = str

    def folder(self, split):
        return getattr(self, split)


PLAIN = Style()


def photo(path):
    """Each differs from all others."""
    rng = np.random.default_rng(zlib.crc32("/".join(path.parts[-4:]).encode()))
    return save_image(path, rng.integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8))


def text(path, content, style=PLAIN):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content if isinstance(content, str) else json.dumps(content, indent=1)
    path.write_bytes(content.replace("\n", style.newline).encode(style.encoding))
    return path


def label_map(things, names=NAMES):
    """0 is background. Small things lie on large ones."""
    labels = np.zeros((HEIGHT, WIDTH), np.uint8)
    for name, x, y, width, height in sorted(things, key=lambda t: -t.width * t.height):
        labels[y : y + height, x : x + width] = names.index(name) + 1
    return labels


def _images(scene, style):
    for split, images in scene.items():
        for stem, things in images.items():
            yield style.folder(split), stem, things


def yolo_rows(things, names=NAMES, style=PLAIN, *, outlines=True):
    rows = []
    for t in things:
        box = [[t.x + t.width / 2, t.y + t.height / 2], [t.width, t.height]]
        values = (np.array(t.points if outlines else box) / (WIDTH, HEIGHT)).ravel()
        rows.append(style.gap.join(map(str, [names.index(t.name), *values])) + "\n")
    return "".join(rows)


def write_coco(root, scene=SCENE, names=NAMES, style=PLAIN):
    files = defaultdict(lambda: dict(images=[], annotations=[]))
    for number, (folder, stem, things) in enumerate(_images(scene, style)):
        photo(root / folder / f"{stem}{style.suffix}")
        name = style.case(f"{folder}{style.slash}{stem}{style.suffix}")
        files[folder]["images"].append(dict(id=number, file_name=name, width=WIDTH, height=HEIGHT))
        for t in things:
            shape = dict(bbox=t[1:], segmentation=[np.ravel(t.points).tolist()])
            ids = dict(image_id=number, category_id=names.index(t.name))
            files[folder]["annotations"].append(shape | ids)
    categories = [dict(id=number, name=name) for number, name in enumerate(names)]
    for folder, content in files.items():
        text(root / f"annotations/{folder}.json", dict(content, categories=categories), style)
    return root


def write_ultralytics(root, scene=SCENE, names=NAMES, style=PLAIN):
    for folder, stem, things in _images(scene, style):
        photo(root / f"images/{folder}/{stem}{style.suffix}")
        if things:
            path = root / f"labels/{folder}" / style.case(f"{stem}.txt")
            text(path, yolo_rows(things, names, style), style)
    splits = "".join(f"{split}: images{style.slash}{style.folder(split)}\n" for split in scene)
    listed = "".join(f"  {number}: {name}\n" for number, name in enumerate(names))
    text(root / "data.yaml", f"path: /home/someone/parts\n{splits}names:\n{listed}", style)
    return root


def write_roboflow_yolo(root, scene=SCENE, names=NAMES, style=PLAIN):
    for folder, stem, things in _images(scene, style):
        photo(root / f"{folder}/images/{stem}{style.suffix}")
        text(root / f"{folder}/labels/{stem}.txt", yolo_rows(things, names, style), style)
    splits = f"train: ../{style.train}/images\nval: ../{style.val}/images\ntest: ../absent/images"
    text(root / "data.yaml", f"{splits}\nnc: {len(names)}\nnames: {names}\n", style)
    return root


def write_darknet(root, scene=SCENE, names=NAMES, style=PLAIN):
    lists = defaultdict(str)
    for folder, stem, things in _images(scene, style):
        photo(root / f"obj_{folder}_data/{stem}{style.suffix}")
        rows = yolo_rows(things, names, style, outlines=False)
        text(root / f"obj_{folder}_data/{stem}.txt", rows, style)
        lists[folder] += style.slash.join(["data", f"obj_{folder}_data", f"{stem}{style.suffix}\n"])
    for folder, lines in lists.items():
        text(root / f"{folder}.txt", style.case(lines), style)
    text(root / "obj.names", "\n".join(names), style)
    return root


def labelme_file(shapes, image="a.jpg"):
    return dict(shapes=shapes, imagePath=image, imageHeight=HEIGHT, imageWidth=WIDTH)


def write_labelme(root, scene=SCENE, names=NAMES, style=PLAIN):
    for folder, stem, things in _images(scene, style):
        photo(root / f"{folder}/{stem}{style.suffix}")
        shapes = [dict(label=t.name, points=t.points, shape_type="polygon") for t in things]
        content = labelme_file(shapes, f"..{style.slash}old{style.slash}{stem}{style.suffix}")
        text(root / folder / style.case(f"{stem}.json"), content, style)
    return root


def voc_file(things, extra=""):
    objects = "".join(
        f"<object>\n<name>{escape(t.name)}</name>{extra}<bndbox><xmin>{t.x}</xmin><ymin>{t.y}"
        f"</ymin><xmax>{t.x + t.width}</xmax><ymax>{t.y + t.height}</ymax></bndbox></object>"
        for t in things
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation>\n<filename>renamed.png</filename>{size}{objects}</annotation>"


def write_voc(root, scene=SCENE, names=NAMES, style=PLAIN):
    for _, stem, things in _images(scene, style):
        photo(root / f"JPEGImages/{stem}{style.suffix}")
        text(root / "Annotations" / style.case(f"{stem}.xml"), voc_file(things), style)
    for split, images in scene.items():
        text(root / f"ImageSets/Main/{style.folder(split)}.txt", "\n".join(images), style)
    return root


def write_roboflow_masks(root, scene=SCENE, names=NAMES, style=PLAIN):
    rows = [("Pixel Value", "Class"), *enumerate(["background", *names])]
    table = "\n".join(f"{value}{style.comma}{name}" for value, name in rows)
    for folder, stem, things in _images(scene, style):
        photo(root / f"{folder}/{stem}{style.suffix}")
        save_image(root / folder / style.case(f"{stem}_mask.png"), label_map(things, names))
        text(root / folder / "_classes.csv", table, style)
    return root


def write_annot_folders(root, scene=SCENE, names=NAMES, style=PLAIN):
    for folder, stem, things in _images(scene, style):
        photo(root / f"{folder}/{stem}{style.suffix}")
        save_image(root / f"{folder}annot" / style.case(f"{stem}.png"), label_map(things, names))
    text(root / "classes.txt", "\n".join(["background", *names]), style)
    return root


def write_roboflow_csv(root, scene=SCENE, names=NAMES, style=PLAIN):
    """An image's class is that of its first thing."""
    tables = defaultdict(lambda: [["filename", *names]])
    for folder, stem, things in _images(scene, style):
        name = photo(root / f"{folder}/{stem}{style.suffix}").name
        tables[folder].append([style.case(name), *(str(int(n == things[0].name)) for n in names)])
    for folder, rows in tables.items():
        text(root / folder / "_classes.csv", "\n".join(map(style.comma.join, rows)), style)
    return root


def write_class_folders(root, scene=SCENE, names=NAMES, style=PLAIN):
    for folder, stem, things in _images(scene, style):
        photo(root / folder / things[0].name / f"{stem}{style.suffix}")
    return root


WITH_OUTLINES = [write_coco, write_ultralytics, write_roboflow_yolo, write_labelme]
WITH_OBJECTS = [*WITH_OUTLINES, write_darknet, write_voc]


def boxes_of(run, split):
    """Return the things that the loader gives for each image's stem."""
    dataset, found = run.dataset(split), {}
    for info in map(dataset.get_data_info, range(len(dataset))):
        things = []
        for item in info["instances"]:
            left, top, right, bottom = np.round(item["bbox"], 3).tolist()
            name = run.data.classes[item["bbox_label"]]
            things.append(Thing(name, left, top, round(right - left, 3), round(bottom - top, 3)))
        found[stem_of(info)] = sorted(things)
    return found


def stem_of(sample):
    return sample["img_path"].rpartition("/")[2].rpartition(".")[0]
