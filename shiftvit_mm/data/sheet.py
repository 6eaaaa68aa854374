"""Draw a sheet of samples with their labels, as the loader reads them."""

import warnings
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from hotcoco import mask as rle

from ..errors import UserError
from ..utils.files import write_figure
from .classes import palette_for
from .corpus import Corpus, Sample
from .formats.coco_objects import CocoObject, coco_segmentation
from .images import decode_image
from .pixels import PixelFormat
from .spec import DataSpec
from .text import printable

_COLUMNS, _ROWS_PER_SPLIT = 4, 2
_THUMBNAIL_SIDE = 512


def draw_sheet(spec: DataSpec, corpus: Corpus, path: Path, pixels: PixelFormat) -> None:
    from matplotlib.figure import Figure

    colours = np.array(palette_for(corpus, corpus.classes)) / 255
    rows = _ROWS_PER_SPLIT * len(corpus.splits)
    figure = Figure(figsize=(4 * _COLUMNS, 3.5 * rows), layout="constrained")
    cells = figure.subplots(rows, _COLUMNS).reshape(len(corpus.splits), -1)
    for (name, split), axes_of_split in zip(corpus.splits.items(), cells, strict=True):
        for axes in axes_of_split:
            axes.set_axis_off()
        picks = np.unique(np.linspace(0, len(split) - 1, len(axes_of_split)).astype(int))
        for axes, sample in zip(axes_of_split, map(split.__getitem__, picks), strict=False):
            image = decode_image(sample.path, upright=sample.upright, pixels=pixels)
            _show(axes, sample, image[..., ::-1])
            axes.set_title(printable(f"{name}: {Path(sample.path).name[:28]}"), parse_math=False)
            axes.set_autoscale_on(False)
            spec.draw_labels(axes, sample, corpus, colours)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            write_figure(path, figure)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot write {path}: {error}") from error


def _shrink(pixels: np.ndarray) -> np.ndarray:
    scale = min(1, _THUMBNAIL_SIDE / max(pixels.shape[:2]))
    size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
    how = cv2.INTER_AREA if pixels.ndim == 3 else cv2.INTER_NEAREST
    return cv2.resize(pixels, size, interpolation=how)


def _show(axes: Any, sample: Sample, pixels: np.ndarray) -> None:
    axes.imshow(_shrink(pixels), extent=(0, sample.width, sample.height, 0))


def _tag(axes: Any, x: float, y: float, name: str, colour: np.ndarray, size: int = 7) -> None:
    ink = "black" if colour @ (0.3, 0.6, 0.1) > 0.45 else "white"
    box = dict(facecolor=colour, edgecolor="none", pad=1)
    style = dict(color=ink, bbox=box, fontsize=size, va="top", clip_on=True, parse_math=False)
    axes.text(x, y, printable(name)[:40], **style)


def draw_objects(axes: Any, sample: Sample, corpus: Corpus, colours: np.ndarray) -> None:
    for found in map(CocoObject._make, sample.target):
        colour, (x, y, width, height) = colours[found.label], found.box
        axes.plot(
            x + width * np.r_[0, 1, 1, 0, 0], y + height * np.r_[0, 0, 1, 1, 0], c=colour, lw=1
        )
        outline = coco_segmentation(found.mask or [])
        if isinstance(outline, dict):
            inside = _shrink(np.ascontiguousarray(rle.decode(outline)))
            _show(axes, sample, inside[..., None] * np.r_[colour, 0.45])
        else:
            for polygon in outline:
                axes.fill(polygon[::2], polygon[1::2], color=colour, alpha=0.45, lw=0)
        _tag(axes, x, y, corpus.classes[found.label] + " (crowd)" * found.crowd, colour)


def draw_mask(axes: Any, sample: Sample, corpus: Any, colours: np.ndarray) -> None:
    labels = _shrink(corpus.coding.read(sample.target))
    tints = np.zeros((256, 4))
    tints[: len(colours)] = np.c_[colours, np.full(len(colours), 0.5)]
    _show(axes, sample, tints[labels])
    for label in sample.labels:
        depth = cv2.distanceTransform(np.pad(labels == label, 1).astype(np.uint8), cv2.DIST_L1, 3)
        if depth.any():
            y, x = np.multiply(
                np.unravel_index(depth.argmax(), depth.shape), sample.height / len(depth)
            )
            _tag(axes, x, y, corpus.classes[label], colours[label])


def draw_class(axes: Any, sample: Sample, corpus: Corpus, colours: np.ndarray) -> None:
    label = sample.labels[0]
    _tag(axes, 0.02 * sample.width, 0.02 * sample.height, corpus.classes[label], colours[label], 12)
