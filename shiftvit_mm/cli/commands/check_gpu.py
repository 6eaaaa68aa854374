"""Check and time the Triton kernels on an NVIDIA GPU.

Compares them with the reference, runs them under torch.compile, DDP, a CUDA graph and
compute-sanitizer, and times them beside other models. Stops within 15 minutes, writes JSON, and
exits with 1 if anything failed.

Example:
  shiftvit-mm check_gpu --out gpu.json
  shiftvit-mm check_gpu --only errors speed
"""

import argparse
from pathlib import Path

from ..options import add_overwrite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, metavar="FILE", help="for the JSON (default: new, in work_dirs/)")
    add(
        "--only",
        nargs="+",
        metavar="PART",
        help="errors, sanitizer, training, detectors, compile, repeatable, with_cp, ddp, "
        "cuda_graph, masks, steps, speed, boxes, large (default: all)",
    )
    add("--rehearse", action="store_true", help="toy sizes on the CPU, in Triton's interpreter")
    add_overwrite(parser)


def run(args: argparse.Namespace) -> int:
    from ...benchmark.check_gpu.run import PARTS, check_gpu
    from ...utils.outputs import check_output_file, new_folder

    out = args.out or new_folder("check_gpu") / "gpu.json"
    check_output_file(out, args.overwrite)
    outcome = check_gpu(out, only=args.only or PARTS, rehearse=args.rehearse)
    print(outcome.table())
    print(f"Results are in {out}")
    return int(outcome.has_failed)
