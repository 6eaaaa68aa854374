"""Run a script as `python SCRIPT` would, in this process, where our patches are applied."""

import runpy
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from ..errors import UserError


def run_script(script: str, arguments: Sequence[str]) -> None:
    path = Path(script)
    library, separator, name = script.partition("::")
    if separator and (spec := find_spec(library)) and spec.origin:
        path = Path(spec.origin).parent / ".mim" / "tools" / name
    if not path.is_file():
        raise UserError(f"There is no script {path}. Give a file, or a name like mmdet::test.py.")
    sys.argv = [str(path), *arguments]
    sys.path.insert(0, str(path.resolve().parent))
    runpy.run_path(str(path), run_name="__main__")
