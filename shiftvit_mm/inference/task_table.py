"""The one place that picks a task's module."""

from ..tasks import Task
from . import classification, detection, segmentation
from .base import TaskSupport

_SUPPORT = {
    Task.CLASSIFICATION: classification.SUPPORT,
    Task.DETECTION: detection.SUPPORT,
    Task.SEGMENTATION: segmentation.SUPPORT,
}


def support_for(task: Task) -> TaskSupport:
    return _SUPPORT[task]
