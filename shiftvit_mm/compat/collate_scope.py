"""mmengine marks a `library::` base's `collate_fn` with `_scope_`, and then passes that to it."""

from types import ModuleType
from typing import Any


def ignore_scope(runner: ModuleType) -> None:
    """Build loaders without the mark. Collate functions have one registry for all libraries.

    Args:
        runner: The module `mmengine.runner.runner`.
    """
    stock_build = runner.Runner.build_dataloader

    def build_dataloader(dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dataloader, dict) and isinstance(dataloader.get("collate_fn"), dict):
            dataloader["collate_fn"].pop("_scope_", None)
        return stock_build(dataloader, *args, **kwargs)

    runner.Runner.build_dataloader = staticmethod(build_dataloader)
