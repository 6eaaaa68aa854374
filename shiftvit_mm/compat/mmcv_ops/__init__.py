"""mmdet and mmseg import `mmcv._ext`, which only a compiled mmcv has.

Without it, the ops that their models use come from torchvision and plain PyTorch, and a layer that
needs any other op cannot be constructed. A compiled mmcv is left alone.
"""

import sys
from functools import partial, wraps
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any

from mmengine.registry import MODELS
from torch import Tensor, nn
from wrapt import register_post_import_hook

from . import convolutions, losses, reassembly, roi_pooling
from .extension import EXTENSION, FallbackExtension, refuse

# The autograd functions that we replace, by their module in `mmcv.ops`.
_FUNCTIONS: dict[str, dict[str, Any]] = {
    "carafe": dict(carafe=reassembly.carafe, carafe_naive=reassembly.carafe),
    "deform_conv": dict(deform_conv2d=convolutions.deform_conv2d),
    "deform_roi_pool": dict(deform_roi_pool=roi_pooling.deform_roi_pool),
    "focal_loss": dict(softmax_focal_loss=losses.softmax_focal_loss),
    "masked_conv": dict(masked_conv2d=convolutions.masked_conv2d),
    "modulated_deform_conv": dict(modulated_deform_conv2d=convolutions.modulated_deform_conv2d),
    "psa_mask": dict(psa_mask=reassembly.psa_mask),
    "roi_pool": dict(roi_pool=roi_pooling.roi_pool),
}
# The modules of `mmcv.ops` whose layers run: those above, and those that need nothing more.
_SUPPORTED = {
    *_FUNCTIONS,
    *("cc_attention", "corner_pool", "deprecated_wrappers", "multi_scale_deform_attn"),
    *("point_sample", "roi_align", "saconv"),
}


def supply_missing_extension(mmcv: ModuleType) -> None:
    """Make `mmcv.ops` importable and usable where mmcv has no compiled extension.

    Args:
        mmcv: The package `mmcv`.
    """
    if find_spec(EXTENSION) is not None:
        return
    sys.modules[EXTENSION] = FallbackExtension()
    # Each module is patched as soon as it has run, before another imports names from it.
    for name, functions in _FUNCTIONS.items():
        register_post_import_hook(partial(_replace, functions), f"mmcv.ops.{name}")
    register_post_import_hook(_use_pytorch_attention, "mmcv.ops.multi_scale_deform_attn")
    register_post_import_hook(_use_torch_sync_batch_norm, "mmcv.ops.sync_bn")
    register_post_import_hook(_refuse_other_layers, "mmcv.ops")


def has_compiled_extension() -> bool:
    """Whether the installed mmcv has its own compiled ops."""
    spec = find_spec(EXTENSION)
    return spec is not None and spec.loader is not None


def _replace(functions: dict[str, Any], module: ModuleType) -> None:
    vars(module).update(functions)


def _use_pytorch_attention(attention: ModuleType) -> None:
    """mmcv has a PyTorch form of multi-scale deformable attention, but uses it only on a CPU."""

    def apply(
        value: Tensor, shapes: Tensor, starts: Tensor, points: Tensor, weights: Tensor, step: int
    ) -> Tensor:
        return attention.multi_scale_deformable_attn_pytorch(value, shapes, points, weights)

    vars(attention)["MultiScaleDeformableAttnFunction"] = SimpleNamespace(apply=apply)


def _use_torch_sync_batch_norm(sync_bn: ModuleType) -> None:
    """Configs choose `MMSyncBN` for batches that may be empty, which torch's now accepts too."""
    MODELS.register_module("MMSyncBN", force=True, module=nn.SyncBatchNorm)


def _refuse_other_layers(ops: ModuleType) -> None:
    for layer in vars(ops).values():
        is_layer = isinstance(layer, type) and issubclass(layer, nn.Module)
        if is_layer and layer.__module__.removeprefix("mmcv.ops.") not in _SUPPORTED:
            layer.__init__ = lambda self, *args, **kwargs: refuse(type(self).__name__)

    stock_init = ops.RoIAlign.__init__

    @wraps(stock_init)
    def init_roi_align(self: Any, *args: Any, **kwargs: Any) -> None:
        stock_init(self, *args, **kwargs)
        if self.pool_mode == "max":
            refuse("RoIAlign with pool_mode='max'")

    ops.RoIAlign.__init__ = init_roi_align
