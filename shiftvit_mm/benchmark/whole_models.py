"""Time whole Shift-T and Swin-T models beside the libraries' stock Swin-T ones."""

import warnings
from collections.abc import Sequence
from functools import partial
from itertools import product
from statistics import median
from typing import Any, NamedTuple

from mmengine.logging import MMLogger
from tqdm import tqdm

from ..errors import check_choices
from ..ops.dispatch import select_device
from ..utils.config_files import load_config
from .candidates import DTYPES, Case, parse_shape
from .isolation import time_isolated
from .machine import describe_machine
from .model_steps import ModelStep, Shape
from .report import Report
from .stock import with_stock_swin_t


class _Family(NamedTuple):
    config: str
    images: Shape
    training_batch: Shape


FAMILIES = {
    "mask_rcnn": _Family("mask_rcnn_{}_coco", (1, 384, 640), (2, 800, 1333)),
    "cascade": _Family("cascade_mask_rcnn_{}_coco", (1, 384, 640), (2, 800, 1333)),
    "upernet": _Family("upernet_{}_ade20k", (1, 512, 683), (2, 512, 512)),
    "classifier": _Family("{}_imagenet", (16, 375, 500), (16, 224, 224)),
}
_PEER = "stock"
MODELS = ("shift_t", "swin_t", _PEER)
_PARTS = ("input", "backbone", "neck", "heads", "optimizer")
_COLUMNS = {
    "ms": ("median ms", "{:.0f}"),
    "spread": ("spread", "{:.0%}"),
    "speedup": ("speed-up", "{:.2f}x"),
    **{f"{part}_ms": (part, "{:.0f}") for part in _PARTS},
    "peak_mb": ("peak MB", "{:.0f}"),
}


def benchmark_whole_models(
    families: Sequence[str] = tuple(FAMILIES),
    *,
    shapes: Sequence[str] | None = None,
    dtypes: Sequence[str] = ("fp32",),
    models: Sequence[str] | None = None,
    train: bool = False,
    rounds: int = 5,
    warmups: int = 1,
) -> Report:
    """Time whole models with random weights, for each combination of family, shape and dtype.

    Args:
        families: Names from `FAMILIES`.
        shapes: BATCHxHEIGHTxWIDTH of the raw images for inference, and of the augmented batch for
            training. None is each family's usual one.
        dtypes: "fp32", or "bf16" under autocast.
        models: Names from `MODELS`. None times all.
        train: Whether to time a training step, optimizer included, in place of inference.
        rounds: The number of timed runs of each model.
        warmups: The number of untimed runs before those.

    Example:
        >>> print(benchmark_whole_models(["upernet"], train=True).table())
    """
    names = list(dict.fromkeys(models or MODELS))
    check_choices("whole model", families, FAMILIES)
    check_choices("dtype", dtypes, DTYPES)
    check_choices("model", names, MODELS)
    cases = []
    for family, shape, dtype in product(families, shapes or [""], dtypes):
        usual = FAMILIES[family].training_batch if train else FAMILIES[family].images
        size = parse_shape(shape) if shapes else usual
        cases.append(Case(family, size, dtype, train, select_device()))
    progress = tqdm(cases, unit="case", disable=None, leave=False)
    rows = [row for case in progress for row in _run_case(case, names, rounds, warmups)]
    return Report(describe_machine(select_device()), rows, _COLUMNS)


def _build_step(case: Case, name: str) -> ModelStep:
    """Runs in the model's own process, where the libraries' notices would bury the report."""
    warnings.simplefilter("ignore")
    MMLogger.get_instance("benchmark", log_level="ERROR")
    cfg = load_config(FAMILIES[case.arch].config.format("swin_t" if name == _PEER else name))
    cfg = with_stock_swin_t(cfg) if name == _PEER else cfg
    return ModelStep(cfg, case.shape, case.autocast_dtype, case.train, name == _PEER)


def _run_case(case: Case, names: Sequence[str], rounds: int, warmups: int) -> list[dict[str, Any]]:
    builders = {name: partial(_build_step, case, name) for name in names}
    rows = []
    with time_isolated(builders, rounds, warmups) as (timings, calls):
        peer = timings.get(_PEER)
        for name, timing in timings.items():
            runs, peak_mb = calls[name]("parts")[warmups:], calls[name]("peak") / 1e6
            parts = {f"{part}_ms": 1e3 * median(run[part] for run in runs) for part in runs[0]}
            speedup = peer and peer.median / timing.median
            rows.append(dict(timing.row(case, name), speedup=speedup, peak_mb=peak_mb, **parts))
    return rows
