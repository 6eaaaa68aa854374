"""Our children of mmengine's registries. Configs name their entries `shiftvit_mm.<Name>`."""

from mmengine import registry as root
from mmengine.registry import Registry


def _child(parent: Registry) -> Registry:
    return Registry(parent.name, parent=parent, scope="shiftvit_mm", locations=["shiftvit_mm"])


DATASETS = _child(root.DATASETS)
HOOKS = _child(root.HOOKS)
METRICS = _child(root.METRICS)
MODELS = _child(root.MODELS)
OPTIM_WRAPPER_CONSTRUCTORS = _child(root.OPTIM_WRAPPER_CONSTRUCTORS)
PARAM_SCHEDULERS = _child(root.PARAM_SCHEDULERS)
TASK_UTILS = _child(root.TASK_UTILS)
TRANSFORMS = _child(root.TRANSFORMS)
