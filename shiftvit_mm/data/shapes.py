"""The demo's data: coloured shapes on noisy ground, in each task's usual layout on disk.

Only an outline tells the class: the colours are random.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("circle", "square", "triangle")
_CORNERS = (32, 4, 3)
_PLACEMENT_TRIES = 30


@dataclass(frozen=True)
class _Shape:
    label: int
    centre: np.ndarray
    radius: float
    outline: np.ndarray


def _place(
    generator: np.random.Generator, size: int, labels: list[int], radii: tuple[float, float]
) -> list[_Shape]:
    shapes: list[_Shape] = []
    for label in labels:
        for _ in range(_PLACEMENT_TRIES):
            radius = generator.uniform(*radii) * size
            centre = generator.uniform(radius, size - radius, 2)
            if all(np.linalg.norm(centre - s.centre) > radius + s.radius for s in shapes):
                corners = _CORNERS[label]
                turn = np.pi / 2 + np.pi / corners + generator.uniform(-0.25, 0.25)
                angles = turn + np.arange(corners) * 2 * np.pi / corners
                outline = centre + radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
                shapes.append(_Shape(label, centre, radius, outline.round(2)))
                break
    return shapes


def _scene(generator: np.random.Generator, size: int) -> list[_Shape]:
    labels = generator.integers(len(CLASSES), size=generator.integers(2, 5)).tolist()
    return _place(generator, size, labels, (0.11, 0.2))


def _paint(generator: np.random.Generator, shapes: list[_Shape], size: int, path: Path) -> None:
    image = Image.new("RGB", (size, size), tuple(generator.integers(10, 80, 3).tolist()))
    for shape in shapes:
        colour = generator.permutation([255, *generator.integers(70, 256, 2)])
        # Pillow counts from the middle of a pixel, and COCO from its corner.
        points = (shape.outline - 0.5).round().ravel().tolist()
        ImageDraw.Draw(image).polygon(points, fill=tuple(colour.tolist()))
    noisy = np.asarray(image) + generator.normal(0, 6, (size, size, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(path, quality=92)


def write_coco(folder: Path, split: str, count: int, generator: np.random.Generator) -> None:
    size = 128
    images, annotations = [], []
    for image_id in range(1, count + 1):
        name, shapes = f"{image_id:04d}.jpg", _scene(generator, size)
        _paint(generator, shapes, size, folder / split / name)
        images.append({"id": image_id, "file_name": name, "width": size, "height": size})
        for shape in shapes:
            low, high = shape.outline.min(axis=0), shape.outline.max(axis=0)
            x, y = shape.outline.T
            annotations.append(
                {
                    "image_id": image_id,
                    "category_id": shape.label + 1,
                    "bbox": [*low.tolist(), *(high - low).round(2).tolist()],
                    "segmentation": [shape.outline.ravel().tolist()],
                    "area": round(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2, 2),
                    "iscrowd": 0,
                }
            )
    content = {
        "images": images,
        "annotations": [{"id": n, **entry} for n, entry in enumerate(annotations, start=1)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(CLASSES, start=1)],
    }
    (folder / "annotations").mkdir(exist_ok=True)
    (folder / "annotations" / f"instances_{split}.json").write_text(json.dumps(content))


def write_masks(folder: Path, split: str, count: int, generator: np.random.Generator) -> None:
    size = 180
    (folder / "masks" / split).mkdir(parents=True)
    (folder / "classes.txt").write_text("\n".join(("background", *CLASSES)) + "\n")
    for number in range(count):
        shapes = _scene(generator, size)
        _paint(generator, shapes, size, folder / "images" / split / f"{number:04d}.jpg")
        mask = Image.new("L", (size, size))
        for shape in shapes:
            points = (shape.outline - 0.5).round().ravel().tolist()
            ImageDraw.Draw(mask).polygon(points, fill=shape.label + 1)
        mask.save(folder / "masks" / split / f"{number:04d}.png")


def write_classes(folder: Path, split: str, count: int, generator: np.random.Generator) -> None:
    size = 64
    for number in range(count):
        label = number % len(CLASSES)
        shapes = _place(generator, size, [label], (0.28, 0.42))
        _paint(generator, shapes, size, folder / split / CLASSES[label] / f"{number:04d}.jpg")
