"""The tasks. `apis/` picks one and passes its parts down, so no lower layer lists them."""

from collections.abc import Mapping
from typing import Any

from ..errors import UserError, check_choices
from .classification import CLASSIFICATION
from .detection import DETECTION
from .segmentation import SEGMENTATION
from .spec import TaskSpec

__all__ = ["CLASSIFICATION", "DETECTION", "SEGMENTATION", "TASKS", "TaskSpec"]

TASKS = (DETECTION, SEGMENTATION, CLASSIFICATION)


def task_of(cfg: Mapping[str, Any]) -> TaskSpec:
    """Return the task of a config, which its `default_scope` tells."""
    scope = cfg.get("default_scope")
    for task in TASKS:
        if task.library == scope:
            return task
    libraries = ", ".join(repr(task.library) for task in TASKS)
    raise UserError(f"The config's default_scope is {scope!r}. Set it to one of {libraries}.")


def task_named(name: str) -> TaskSpec:
    """Return the task with this name or short name, such as "detection" or "det"."""
    by_name = {each: task for task in TASKS for each in (task.short_name, task.name)}
    check_choices("task", [name], by_name)
    return by_name[name]
