"""A spawned loader worker starts without the patches, and unpickling its dataset needs them."""

from types import ModuleType
from typing import Any


def import_package_first(spawn: ModuleType) -> None:
    """Have each spawned process import `shiftvit_mm` before it unpickles its work.

    Args:
        spawn: The module `multiprocessing.spawn`.
    """
    stock_preparation_data = spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        # The child unpickles this before anything else. A function travels by name, which makes
        # the child import our package.
        return {**stock_preparation_data(name), "shiftvit_mm": import_package_first}

    vars(spawn)["get_preparation_data"] = get_preparation_data
