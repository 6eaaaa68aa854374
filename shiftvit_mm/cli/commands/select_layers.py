"""Choose the attention layers to remove from a trained ViT or Swin.

Writes selection.json, a heat map of the scores, and dilution.py, a config that is ready to train.

Example:
  shiftvit-mm select_layers attention_removal/deit_t_imagenet --data my_dataset --count 4
"""

import shlex
from argparse import ArgumentParser, Namespace

from .. import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument("checkpoint", nargs="?", help="trained weights (default: load_from)")
    options.add_data(parser)
    parser.add_argument("--count", type=int, required=True, metavar="N", help="layers to remove")
    parser.add_argument(
        "--images",
        type=int,
        default=1000,
        metavar="N",
        help="most training images to use (default: 1000)",
    )
    parser.add_argument(
        "--method",
        choices=["entropy", "random"],
        default="entropy",
        help="least transfer entropy (the default), or at random for comparison",
    )
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="draws the images or the random layers (default: 0)",
    )
    parser.add_argument("--amp", action="store_true", help="compute in 16 bits")
    options.add_work_dir(parser)
    options.add_overwrite(parser)
    options.add_cfg_options(parser)


def run(args: Namespace) -> None:
    from ...apis.select_layers import select_layers

    result = select_layers(
        args.config,
        args.checkpoint,
        count=args.count,
        data=args.data,
        images=args.images,
        method=args.method,
        seed=args.seed,
        amp=args.amp,
        work_dir=args.work_dir,
        overwrite=args.overwrite,
        cfg_options=args.cfg_options,
    )
    print(f"Layers to remove, in the order picked: {result.removed}")
    print(f"Results are in {result.work_dir}")
    print(f"Next: shiftvit-mm train {shlex.quote(str(result.config))}")
