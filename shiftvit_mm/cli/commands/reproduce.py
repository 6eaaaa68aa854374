"""Reproduce a table of the papers: pretrain, train, score and report.

Run the same command again to skip what is finished and resume what is not.

Example:
  shiftvit-mm reproduce coco --rows shift_t_3x swin_t_3x --data data/coco --gpus 8
"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...errors import UserError
from .. import options


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("table", help="imagenet, coco, ade20k, ablations or attention_removal")
    add(
        "--rows",
        nargs="+",
        default=[],
        metavar="PATTERN",
        help="only these rows: a whole name, or a part of one in which * stands for anything",
    )
    add(
        "--data",
        type=Path,
        metavar="DIR",
        help="the table's dataset (ImageNet for ablations and attention_removal)",
    )
    add(
        "--data-for",
        nargs=2,
        action="append",
        default=[],
        metavar=("DATASET", "DIR"),
        help="another dataset that the rows need: imagenet, coco, ade20k or cifar100",
    )
    add(
        "--checkpoint",
        nargs=2,
        action="append",
        default=[],
        metavar=("ROW", "SRC"),
        help="score these weights in place of training ROW, or start from them if ROW pretrains",
    )
    add(
        "--work-dir",
        type=Path,
        default="work_dirs/reproduce",
        metavar="DIR",
        help="for the report, with a folder for each row (default: %(default)s)",
    )
    add("--quick", action="store_true", help="small models, on generated data where none is given")
    add("--iters", type=int, metavar="N", help="optimizer steps per row, which makes it a trial")
    add(
        "--gpus",
        type=int,
        metavar="N",
        help="processes per row (default: every GPU; 8 with --slurm; 1 with --quick)",
    )
    add(
        "--memory-gb",
        type=float,
        default=10,
        metavar="GB",
        help="the budget for attention_removal's largest batch (default: %(default)s)",
    )
    options.add_cfg_options(parser)
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--dry-run", action="store_true", help="print the plan; needs no data")
    modes.add_argument("--slurm", action="store_true", help="write a Slurm job for each row")
    modes.add_argument(
        "--report-only", action="store_true", help="measure costs and report; needs no data"
    )


def run(args: Namespace) -> int:
    import torch

    from ...reproduce import run as api
    from ...reproduce.request import Request
    from ...reproduce.zoo import find_table

    data = {name: Path(folder) for name, folder in args.data_for}
    if args.data:
        name = find_table(args.table).dataset.name
        if data.setdefault(name, args.data) != args.data:
            raise UserError(f"--data and --data-for both give {name}. Keep one of them.")
    gpus = 1 if args.quick else 8 if args.slurm else max(torch.cuda.device_count(), 1)
    request = Request(
        args.table,
        patterns=args.rows,
        data=data,
        checkpoints=dict(args.checkpoint),
        work_dir=args.work_dir,
        quick=args.quick,
        iters=args.iters,
        processes=gpus if args.gpus is None else args.gpus,
        memory_gb=args.memory_gb,
        cfg_options=args.cfg_options or {},
    )
    if args.dry_run:
        print(api.describe_plan(request))
        return 0
    if args.slurm:
        print(f"Submit the jobs with {api.prepare_slurm(request)}, which takes sbatch's options.")
        return 0
    outcome = api.Outcome(api.report(request), {}) if args.report_only else api.reproduce(request)
    print(f"The report is {outcome.report}, with a .csv and a .png beside it.")
    for name, reason in outcome.failures.items():
        print(f"error: {name}: {reason}", file=sys.stderr)
    return 1 if outcome.failures else 0
