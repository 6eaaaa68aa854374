"""Time the backbones beside their peers.

Each model runs in a process of its own, and the processes take turns. The table is printed, and
saved with the same figures as JSON and as a plot.

Example:
  shiftvit-mm benchmark --shapes 2x512x512 --train
"""

import argparse
import time
from pathlib import Path

from ...errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--archs", nargs="+", default=["tiny"], metavar="ARCH", help="ShiftViT's presets")
    add("--shapes", nargs="+", default=["8x224x224", "1x800x1344"], metavar="NxHxW")
    add("--dtypes", nargs="+", default=["fp32", "bf16"], metavar="DTYPE", help="fp32, bf16")
    add(
        "--models",
        nargs="+",
        metavar="MODEL",
        help="shiftvit, baseline, swin, mmdet-swin, timm-swin, timm-convnext (default: all)",
    )
    add("--train", action="store_true", help="time the forward and the backward pass")
    add("--compile", action="store_true", help="add each peer under torch.compile (minutes each)")
    add("--rounds", type=int, default=5, help="timed runs of each model")
    add("--warmups", type=int, default=1, help="untimed runs before those")
    add("--device", help="cpu or cuda (default: cuda where there is one)")
    add("--out", type=Path, metavar="DIR", help="for the results (default: new, in work_dirs/)")


def run(args: argparse.Namespace) -> None:
    from ...apis.benchmark.backbones import benchmark_backbones

    out = args.out or Path("work_dirs", time.strftime("benchmark-%Y%m%d-%H%M%S"))
    if out.is_file() or (out / "benchmark.json").exists():
        raise UserError(f"{out} is a file or already holds a benchmark. Pass another --out.")
    report = benchmark_backbones(
        archs=args.archs,
        shapes=args.shapes,
        dtypes=args.dtypes,
        models=args.models,
        train=args.train,
        compile_peers=args.compile,
        rounds=args.rounds,
        warmups=args.warmups,
        device=args.device,
    )
    print(report.table())
    report.write(out)
    print(f"Results are in {out}")
