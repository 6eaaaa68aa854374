"""Run any script, such as a library's own tools, with our patches for today's torch in place.

SCRIPT is a file, or LIBRARY::NAME for one of the tools installed with mmdet, mmseg or mmpretrain.

Example:
  shiftvit-mm run mmdet::test.py my_config.py epoch_12.pth
"""

import runpy
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from ...errors import UserError

# Modules that the libraries' tools import without requiring them, and their packages.
_PACKAGES = {
    "seaborn": "seaborn",
    "pandas": "pandas",
    "sklearn": "scikit-learn",
    "pytorch_grad_cam": "grad-cam",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("script", metavar="SCRIPT", help="a file, or LIBRARY::NAME")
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
    try:
        _run_script(args.script, path)
    except ModuleNotFoundError as error:
        if not separator or not error.name or "." in error.name:
            raise
        package = _PACKAGES.get(error.name)
        cure = f"Run: pip install {package}" if package else "Install the package that has it."
        raise UserError(f"{args.script} needs {error.name}, which is missing. {cure}") from None


def _run_script(name: str, path: Path) -> None:
    from ...compat.library_tools import REPAIRS

    if name not in REPAIRS:
        runpy.run_path(str(path), run_name="__main__")
        return
    script = ModuleType(path.stem)
    SourceFileLoader(path.stem, str(path)).exec_module(script)
    REPAIRS[name](script)
    script.main()
