"""Run any script, such as a library's own tools, with our remedies for today's torch in place.

SCRIPT is a file, or LIBRARY::NAME for one of the tools installed with mmdet, mmseg or mmpretrain.

Example:
  shiftvit-mm run mmdet::test.py my_config.py epoch_12.pth
"""

from argparse import REMAINDER, ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("arguments", nargs=REMAINDER, help="passed on to the script")


def run(args: Namespace) -> None:
    from ...apis.run_script import run_script

    run_script(args.script, args.arguments)
