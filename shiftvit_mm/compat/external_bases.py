"""mmengine resolves `_base_ = 'library::file.py'` through a fixed list of distribution names.

The list lacks us, and a fork installs the same modules under other names.
"""

from importlib.util import find_spec
from pathlib import Path

from mmengine import Config

from ..utils.paths import CONFIG_ROOT


def find_by_module() -> None:
    """Look for a base in our configs, or in the `.mim/configs` of the module of that name."""
    stock_get_cfg_path = Config._get_cfg_path

    def get_cfg_path(base: str, filename: str) -> tuple[str, str | None]:
        library, _, name = base.rpartition("::")
        if library == "shiftvit_mm":
            return str(CONFIG_ROOT / name), None
        # A dotted name would make `find_spec` import its parent.
        spec = find_spec(library) if library.isidentifier() else None
        if spec and spec.origin:
            path = Path(spec.origin).parent / ".mim" / "configs" / name
            if path.is_file():
                return str(path), library
        return stock_get_cfg_path(base, filename)

    Config._get_cfg_path = staticmethod(get_cfg_path)
