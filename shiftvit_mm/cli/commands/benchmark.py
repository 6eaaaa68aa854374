"""Time backbones or whole models beside their peers, or one config on its data.

Each model runs in a process of its own, and the processes take turns. The table is printed, and
saved with the same figures as JSON and as a plot.

Example:
  shiftvit-mm benchmark --shapes 2x512x512 --train
  shiftvit-mm benchmark --whole mask_rcnn upernet
  shiftvit-mm benchmark --config quick/upernet --data my_data
"""

import argparse
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...errors import UserError
from ..options import add_cfg_options, add_data, add_overwrite

_OPTIONS = (
    *("archs", "shapes", "dtypes", "models", "train", "compile", "rounds", "warmups", "device"),
    *("whole", "config", "data", "checkpoint", "cfg_options"),
)
_ARGUMENT_NAMES = {"compile": "compile_peers", "whole": "families"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--archs", nargs="+", metavar="ARCH", help="ShiftViT's presets (default: tiny)")
    add(
        "--shapes",
        nargs="+",
        metavar="NxHxW",
        help="input sizes (default: 8x224x224 1x800x1344; --whole: each model's usual one)",
    )
    add("--dtypes", nargs="+", metavar="DTYPE", help="fp32, bf16 (default: both; --whole: fp32)")
    add(
        "--models",
        nargs="+",
        metavar="MODEL",
        help="shiftvit, baseline, swin, mmdet-swin, timm-swin, timm-convnext; "
        "with --whole: shift_t, swin_t, stock (default: all)",
    )
    add("--train", action="store_true", help="time the forward and the backward pass")
    add("--compile", action="store_true", help="add each peer under torch.compile (minutes each)")
    add(
        "--rounds",
        type=int,
        default=5,
        metavar="N",
        help="timed runs of each model (default: %(default)s)",
    )
    add(
        "--warmups",
        type=int,
        default=1,
        metavar="N",
        help="untimed runs before those (default: %(default)s)",
    )
    add("--device", help="cpu or cuda (default: cuda where there is one)")
    add("--out", type=Path, metavar="DIR", help="for the results (default: new, in work_dirs/)")
    add(
        "--whole",
        nargs="+",
        metavar="NAME",
        help="time whole models, optimizer included: mask_rcnn, cascade, upernet, classifier",
    )
    add("--config", help="split this config's training and evaluation by part, loading included")
    add_data(parser)
    add("--checkpoint", help="with --config: weights to use in place of random ones")
    add_cfg_options(parser)
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from ...benchmark.report import run_and_save

    subject, benchmark = _choose(args)
    given = {}
    for option in _OPTIONS:
        name, value = _ARGUMENT_NAMES.get(option, option), getattr(args, option)
        if value is None or value is False:
            continue
        if name not in inspect.signature(benchmark).parameters:
            raise UserError(f"--{option.replace('_', '-')} does not apply to {subject}.")
        given[name] = value
    run_and_save(lambda: benchmark(**given), args.out, args.overwrite, "benchmark")


def _choose(args: argparse.Namespace) -> tuple[str, Callable[..., Any]]:
    from ...benchmark import backbones, on_data, whole_models

    if args.config:
        return "--config", on_data.benchmark_on_data
    if args.whole:
        return "--whole", whole_models.benchmark_whole_models
    return "backbones. Give --config", backbones.benchmark_backbones
