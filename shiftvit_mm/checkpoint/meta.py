"""A checkpoint's `meta` as built-in containers, with the entries that we read in their shapes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import UserError
from .pickle_scan import DEEPEST


def _is_a(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kinds)


def _is_list_of(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list | tuple) and all(map(_is_a(*kinds), value))


# An entry is checked after the one that holds it. Any may be absent.
_SHAPES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "format_version": (_is_a(int), "a whole number"),
    "step": (_is_a(int), "a whole number"),
    "metrics": (_is_a(dict), "a dict"),
    "data": (_is_a(dict), "a dict"),
    "dataset_meta": (_is_a(dict), "a dict"),
    "dataset_meta.classes": (_is_list_of(str, int), "a list of names"),
    "dataset_meta.category_ids": (_is_list_of(str, int), "a list of ids"),
    "dataset_meta.held_out": (_is_list_of(str), "a list of digests"),
    "config.test_dataloader": (_is_a(dict), "a dict"),
    "config.test_dataloader.dataset": (_is_a(dict), "a dict"),
}


def plain_meta(meta: Any, source: object) -> dict[str, Any]:
    """Return a copy of `meta` that is safe to walk, or refuse it.

    Args:
        meta: As it was loaded from a file that passed `check_file`.
        source: What messages call the file.
    """

    def malformed(entry: str, fault: str) -> UserError:
        return UserError(
            f"{source} is malformed: its {entry} is {fault}. Ask its author for a whole "
            "checkpoint, or for the weights alone."
        )

    def copy(value: Any, depth: int) -> Any:
        if depth > DEEPEST:
            raise malformed("meta", f"nested more than {DEEPEST} deep")
        if isinstance(value, dict):
            return {key: copy(item, depth + 1) for key, item in dict.items(value)}
        if isinstance(value, list | tuple):
            items = [copy(item, depth + 1) for item in value]
            return items if isinstance(value, list) else tuple(items)
        is_numpy = isinstance(value, np.ndarray | np.generic)
        return value.tolist() if is_numpy and value.size else value

    if not isinstance(meta, dict | None):
        raise malformed("meta", "not a dict")
    plain = copy(meta or {}, 0)
    if plain.get("dataset_meta", {}) is None:
        del plain["dataset_meta"]
    for entry, (fits, shape) in _SHAPES.items():
        value: Any = plain
        for key in entry.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None and not fits(value):
            raise malformed(f"meta.{entry}", f"not {shape}")
    return plain
