"""Time whole Shift-T and Swin-T models beside the libraries' stock Swin-T ones."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product
from statistics import median
from typing import Any, NamedTuple

from mmengine import Config
from tqdm import tqdm

from ..errors import check_choices
from ..ops.dispatch import select_device
from ..utils.config_files import load_config
from .contenders import DTYPES, parse_shape
from .isolation import isolated
from .machine import describe_machine
from .model_steps import ModelStep, Shape
from .report import Report
from .stock import with_stock_swin_t
from .timing import interleave


class _Family(NamedTuple):
    config: str
    photos: Shape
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
    """A shape is that of the photos for inference, and of the augmented batch for training."""
    names = list(dict.fromkeys(models or MODELS))
    check_choices("whole model", families, FAMILIES)
    check_choices("dtype", dtypes, DTYPES)
    check_choices("model", names, MODELS)
    cases = list(product(families, [parse_shape(s) for s in shapes] if shapes else [None], dtypes))
    rows = [
        row
        for family, shape, dtype in tqdm(cases, unit="case", disable=None, leave=False)
        for row in _run_case(family, shape, dtype, names, train, rounds, warmups)
    ]
    return Report(describe_machine(select_device()), rows, _COLUMNS)


def _config(family: str, name: str) -> Config:
    if name == _PEER:
        return with_stock_swin_t(_config(family, "swin_t"))
    return load_config(FAMILIES[family].config.format(name))


def _run_case(
    family: str,
    shape: Shape | None,
    dtype: str,
    names: Sequence[str],
    train: bool,
    rounds: int,
    warmups: int,
) -> list[dict[str, Any]]:
    shape = shape or (FAMILIES[family].training_batch if train else FAMILIES[family].photos)
    settings = shape, None if dtype == "fp32" else DTYPES[dtype], train
    with ExitStack() as stack:
        calls = {
            name: stack.enter_context(
                isolated(
                    ModelStep.quietly, partial(_config, family, name), *settings, name == _PEER
                )
            )
            for name in names
        }
        timers = {name: partial(call, "time") for name, call in calls.items()}
        timings = interleave(timers, rounds, warmups)
        splits = {name: call("parts")[warmups:] for name, call in calls.items()}
        peaks = {name: call("peak") for name, call in calls.items()}
    peer = timings.get(_PEER)
    case = f"{family} {'x'.join(map(str, shape))} {dtype} {'training' if train else 'inference'}"
    return [
        dict(
            timing.row(case, name),
            speedup=peer and peer.median / timing.median,
            peak_mb=peaks[name] / 1e6,
        )
        | {
            f"{part}_ms": 1e3 * median(run[part] for run in splits[name])
            for part in splits[name][0]
        }
        for name, timing in timings.items()
    ]
