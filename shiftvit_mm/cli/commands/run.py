"""Run any script, such as a library's own tools, with our patches for today's torch in place.

SCRIPT is a file, or LIBRARY::NAME for one of the tools installed with mmdet, mmseg or mmpretrain.

Example:
  shiftvit-mm run mmdet::test.py my_config.py epoch_12.pth
"""

import runpy
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from importlib.util import find_spec
from pathlib import Path

from ...errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("arguments", nargs=REMAINDER, help="passed on to the script")


def run(args: Namespace) -> None:
    path = Path(args.script)
    library, separator, name = args.script.partition("::")
    if separator and (spec := find_spec(library)) and spec.origin:
        path = Path(spec.origin).parent / ".mim" / "tools" / name
    if not path.is_file():
        raise UserError(f"There is no script {path}. Give a file, or a name like mmdet::test.py.")
    sys.argv = [str(path), *args.arguments]
    sys.path.insert(0, str(path.resolve().parent))
    runpy.run_path(str(path), run_name="__main__")
