"""A spawned loader worker starts without the remedies, and unpickling its dataset needs them."""

from types import ModuleType
from typing import Any


def import_package_first(spawn: ModuleType) -> None:
    stock_preparation_data = spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        # The child unpickles this before anything else. A function travels by name, which makes
        # the child import our package.
        return {**stock_preparation_data(name), "shiftvit_mm": import_package_first}

    vars(spawn)["get_preparation_data"] = get_preparation_data
