"""Time a slim or token-merging ViT classifier beside timm's whole model.

With --data, top-1 on the validation split stands beside each throughput.

Example:
  shiftvit-mm benchmark_removal attention_removal/deit_b_40_merging_imagenet
  shiftvit-mm benchmark_removal attention_removal/deit_b_imagenet --data imagenet --merge 0 8 16
"""

from argparse import ArgumentParser, Namespace
from functools import partial

from .. import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config(parser)
    add = parser.add_argument
    add("checkpoint", nargs="?", help="the weights for --data (default: load_from)")
    options.add_data(parser)
    add("--merge", nargs="+", type=int, metavar="R", help="tokens merged per block, a row each")
    add(
        "--dtypes",
        nargs="+",
        default=["fp32", "bf16"],
        metavar="DTYPE",
        help="fp32, bf16 (default: both)",
    )
    add(
        "--batch-size",
        type=int,
        metavar="N",
        help="images at once (default: 256 on a GPU, else 16)",
    )
    add(
        "--rounds",
        type=int,
        default=5,
        metavar="N",
        help="timed batches, without --data (default: %(default)s)",
    )
    options.add_work_dir(parser)
    options.add_overwrite(parser)
    options.add_cfg_options(parser)


def run(args: Namespace) -> None:
    from ...benchmark.attention_removal import benchmark_removal
    from ...benchmark.report import run_and_save

    benchmark = partial(
        benchmark_removal,
        args.config,
        args.checkpoint,
        data=args.data,
        merge=args.merge,
        dtypes=args.dtypes,
        batch_size=args.batch_size,
        rounds=args.rounds,
        cfg_options=args.cfg_options,
    )
    run_and_save(benchmark, args.work_dir, args.overwrite, "benchmark_removal")
