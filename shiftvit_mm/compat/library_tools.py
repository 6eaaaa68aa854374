"""Repairs for the scripts that come with mmdet, mmseg and mmpretrain. `shiftvit-mm run` uses them.

Each repair takes the script as a module, before its `main` runs.
"""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from mmengine import Config

from ..errors import UserError

# The key under which a validation's row in `scalars.json` says how far the run had come.
EPOCHS_DONE = "progress/epochs"
_LEAST_INCHES, _MOST_PIXELS = 6, 8000


def _complete_config(script: Any, defaults: dict[str, Any]) -> None:
    """Give the config that the script reads each `section.key` of `defaults` that it lacks."""

    def fromfile(path: str) -> Config:
        cfg = Config.fromfile(path)
        for dotted, value in defaults.items():
            section, key = dotted.split(".")
            cfg[section] = {key: value, **(cfg.get(section) or {})}
        return cfg

    script.Config = SimpleNamespace(fromfile=fromfile)


def _add_drawing_hook(script: Any, **hook: Any) -> None:
    """`--show-dir` switches on a hook that it expects to find, and that our commands never need."""
    _complete_config(script, {"default_hooks.visualization": hook})


def _name_visualizer(script: Any) -> None:
    """A runner would name it, and the script builds it without one."""
    _complete_config(script, {"visualizer.name": "visualizer"})


def _plot_scores_by_epoch(script: Any) -> None:
    """The file can only number its validations, which are not always an epoch apart."""
    load, key = script.load_json_logs, EPOCHS_DONE.rpartition("/")[2]

    def by_epoch(log: dict[float, Any]) -> dict[float, Any]:
        if not any(key in rows for rows in log.values()):  # A log of the library's own.
            return log
        return {rows.get(key, [math.inf])[0]: rows for rows in log.values()}

    script.load_json_logs = lambda paths: [by_epoch(log) for log in load(paths)]


def _bound_figure_size(script: Any) -> None:
    """A matrix's figure grows with its classes: illegible with three, and too large with 150."""
    plt = script.plt

    def subplots(figsize: tuple[float, float], dpi: float) -> Any:
        size = np.multiply(figsize, max(1, _LEAST_INCHES / figsize[0]))
        return plt.subplots(figsize=size, dpi=min(dpi, _MOST_PIXELS / size[0]))

    script.plt = SimpleNamespace(**vars(plt) | {"subplots": subplots})


def _take_classes_as_list(script: Any) -> None:
    """The script adds a tuple to the class names."""
    _bound_figure_size(script)
    count = script.calculate_confusion_matrix

    def calculate(dataset: Any, *arguments: Any) -> np.ndarray:
        dataset._metainfo["classes"] = tuple(dataset.metainfo["classes"])
        return count(dataset, *arguments)

    script.calculate_confusion_matrix = calculate


def count_confused_pixels(dataset: Any, predictions: list[np.ndarray]) -> np.ndarray:
    """Return the confusion matrix of the label maps that mmseg's `test.py --out` wrote.

    mmseg's own count overflows past 16 classes, shifts ADE20K's labels a second time, and takes
    the classes from the dataset's type.

    Args:
        dataset: The test set.
        predictions: The label maps, in the order of their files' names.
    """
    dataset.METAINFO = dataset.metainfo  # The script labels its plot from there.
    count = len(dataset.metainfo["classes"])
    names = [f"{Path(dataset.get_data_info(i)['img_path']).stem}.png" for i in range(len(dataset))]
    if len(names) != len(predictions):
        raise UserError(
            f"The folder has {len(predictions)} files for {len(names)} test images. Give one that "
            "holds only what mmseg::test.py --out wrote for this config."
        )
    matrix = np.zeros(count**2)
    order = sorted(range(len(names)), key=names.__getitem__)
    for index, prediction in zip(order, predictions, strict=True):
        sample = dataset[index]["data_samples"]
        truth = sample.gt_sem_seg.data[0].long().numpy()
        # The files of such a dataset count from 1, as its masks do.
        labels = prediction.astype(np.int64) - bool(sample.get("reduce_zero_label"))
        pairs = (truth * count + labels)[truth < count]
        matrix += np.bincount(pairs, minlength=count**2)
    return matrix.reshape(count, count)


def _count_pixels_exactly(script: Any) -> None:
    _bound_figure_size(script)
    script.calculate_confusion_matrix = count_confused_pixels


def _draw_on_contiguous_images(script: Any) -> None:
    """OpenCV no longer draws on an array whose channels the script has just reordered."""
    _name_visualizer(script)
    registry = script.VISUALIZERS

    def build(settings: Any) -> Any:
        visualizer = registry.build(settings)
        draw = visualizer.add_datasample
        visualizer.add_datasample = lambda image, **rest: draw(image=image.copy("C"), **rest)
        return visualizer

    script.VISUALIZERS = SimpleNamespace(build=build)


def _give_inputs_only(script: Any) -> None:
    """The script gives both the inputs and their shape, which mmengine has since refused."""
    count = script.get_model_complexity_info
    script.get_model_complexity_info = lambda model, _, **options: count(model, **options)


def _pass_renderer(script: Any) -> None:
    """matplotlib's `adjust_bbox` has gained an argument."""
    adjust = script.adjust_bbox
    script.adjust_bbox = lambda figure, box: adjust(figure, box, figure.canvas.get_renderer())


REPAIRS: dict[str, Callable[[Any], None]] = {
    "mmdet::test.py": partial(_add_drawing_hook, type="DetVisualizationHook"),
    "mmdet::analysis_tools/analyze_logs.py": _plot_scores_by_epoch,
    "mmdet::analysis_tools/browse_dataset.py": _name_visualizer,
    "mmdet::analysis_tools/confusion_matrix.py": _take_classes_as_list,
    "mmseg::test.py": partial(_add_drawing_hook, type="SegVisualizationHook", interval=1),
    "mmseg::analysis_tools/browse_dataset.py": _draw_on_contiguous_images,
    "mmseg::analysis_tools/confusion_matrix.py": _count_pixels_exactly,
    "mmseg::analysis_tools/get_flops.py": _give_inputs_only,
    "mmpretrain::test.py": partial(_add_drawing_hook, type="VisualizationHook", enable=False),
    "mmpretrain::visualization/browse_dataset.py": _pass_renderer,
}
