"""Plot each layer's entropy and each block's spectrum, before and after attention removal.

Writes entropy.png (each attention's and each MLP's output), spectrum.png (each block's amplitude
by spatial frequency) and their numbers in analysis.json.

Example:
  shiftvit-mm analyze_layers selection/dilution.py work_dirs/dilution/slim.pth
"""

from argparse import ArgumentParser, Namespace

from .. import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument("checkpoint", nargs="?", help="the weights after training the config")
    parser.add_argument("--before", metavar="SRC", help="the weights before (default: load_from)")
    options.add_data(parser)
    parser.add_argument(
        "--images",
        type=int,
        default=256,
        metavar="N",
        help="most training images to use (default: 256)",
    )
    options.add_work_dir(parser)
    options.add_overwrite(parser)
    options.add_cfg_options(parser)


def run(args: Namespace) -> None:
    from ...apis.analyze_layers import analyze_layers

    folder = analyze_layers(
        args.config,
        args.checkpoint,
        before=args.before,
        data=args.data,
        images=args.images,
        work_dir=args.work_dir,
        overwrite=args.overwrite,
        cfg_options=args.cfg_options,
    )
    print(f"Results are in {folder}")
