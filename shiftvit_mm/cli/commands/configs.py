"""List the bundled configs.

Example:
  shiftvit-mm configs mask_rcnn
"""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("text", nargs="?", default="", help="list only names that contain this")


def run(args: Namespace) -> None:
    from ...utils.config_files import list_configs

    print(*(name for name in list_configs() if args.text in name), sep="\n")
