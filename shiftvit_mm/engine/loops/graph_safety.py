"""Which runs may replay their passes as a CUDA graph.

A graph repeats the kernels that it recorded and runs no Python, so it would freeze whatever a
module or a hook decides on the host. Only types that are known to decide nothing there qualify.
"""

from collections.abc import Iterable

from mmengine.hooks import Hook
from mmengine.model import MMDistributedDataParallel
from torch import nn

from ...models.build import unwrap
from ...models.layers import have_hooks

_OUR_MODULES = "shiftvit_mm.models."
# Both take an image tensor and labels of one shape. A detector is not among them.
_MODELS = {"EncoderDecoder", "ImageClassifier"}
# By library. SyncBatchNorm is left out, since it would put collectives into the graph.
_LIBRARY_MODULES = {
    "torch": {
        *("Sequential", "ModuleList", "ModuleDict", "Identity", "Linear", "Conv2d", "ReLU", "GELU"),
        *("LayerNorm", "GroupNorm", "BatchNorm2d", "Dropout", "Dropout2d", "AdaptiveAvgPool2d"),
    },
    "mmengine": {"_BatchNormXd"},
    "mmcv": {"ConvModule"},
    "mmseg": {"PPM", "CrossEntropyLoss"},
    "mmpretrain": {
        *("ImageClassifier", "GlobalAveragePooling", "LinearClsHead"),
        *("LabelSmoothLoss", "CrossEntropyLoss"),
    },
}
# Each of these settings brings a wait, a copy from the host, or a saved random state.
_UNSAFE_SETTINGS = ("with_cp", "cal_acc", "sampler", "class_weight", "pos_weight", "use_sigmoid")
_HOOKS = {
    *("ParamSchedulerHook", "ExpectedTimeHook", "UnsavedStateHook"),
    *("SegVisualizationHook", "VisualizationHook"),
}


def is_graph_safe(model: nn.Module, hooks: Iterable[Hook]) -> bool:
    """Whether both passes of `model` launch the same kernels in every step of a run.

    Args:
        model: The model, in its DDP wrapper if it has one. Its data preprocessor is not recorded.
        hooks: The run's hooks, any of which could change the model between steps.
    """
    whole = unwrap(model)
    recorded = [m for name, m in whole.named_modules() if not name.startswith("data_preprocessor")]
    return (
        (model is whole or type(model) is MMDistributedDataParallel)
        and not getattr(model, "find_unused_parameters", False)
        and type(whole).__name__ in _MODELS
        and all(map(_is_known, recorded))
        and not have_hooks(recorded)
        and all(type(hook).__name__ in _HOOKS for hook in hooks)
    )


def _is_known(module: nn.Module) -> bool:
    home, name = type(module).__module__, type(module).__name__
    is_listed = name in _LIBRARY_MODULES.get(home.partition(".")[0], ())
    settings = (getattr(module, key, None) for key in _UNSAFE_SETTINGS)
    is_plain = all(value is None or value is False for value in settings)
    return is_plain and (is_listed or home.startswith(_OUR_MODULES))
