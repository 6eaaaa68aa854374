"""The three tasks, and how to tell which one a config describes."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from .errors import UserError


class Task(StrEnum):
    """A task, with the library that implements it."""

    library: str
    short_name: str

    DETECTION = "detection", "mmdet", "det"
    SEGMENTATION = "segmentation", "mmseg", "seg"
    CLASSIFICATION = "classification", "mmpretrain", "cls"

    def __new__(cls, value: str, *facts: str) -> "Task":
        task = str.__new__(cls, value)
        task._value_ = value
        task.library, task.short_name = facts
        return task

    @classmethod
    def of(cls, cfg: Mapping[str, Any]) -> "Task":
        scope = cfg.get("default_scope")
        for task in cls:
            if task.library == scope:
                return task
        libraries = ", ".join(repr(task.library) for task in cls)
        raise UserError(f"The config's default_scope is {scope!r}. Set it to one of {libraries}.")
