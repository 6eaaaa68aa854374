"""What the libraries' hooks and models need of our loop."""

from operator import attrgetter
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...checkpoint.writing import to_builtins
from ...errors import UserError
from ...models.build import unwrap
from ...models.layers import batch_norms
from ..resolve.plan import STOCK_TRAINING

# By class, the attributes that change in training and that no state dict holds.
_UNSAVED = {
    "BatchSyncRandomResize": ("_input_size",),
    "DynamicRoIHead": (
        *("iou_history", "beta_history", "bbox_head.loss_bbox.beta"),
        *(f"bbox_assigner.{name}" for name in ("pos_iou_thr", "neg_iou_thr", "min_pos_iou")),
    ),
}
_CHECKPOINT_KEY = "module_attributes"


class UnsavedStateHook(Hook):
    """Carries YOLOX's input size and Dynamic R-CNN's thresholds through a resume."""

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if state := {key: getattr(*place) for key, place in _places(runner).items()}:
            checkpoint[_CHECKPOINT_KEY] = to_builtins(state)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint.get(_CHECKPOINT_KEY, {})
        for key, (owner, name) in _places(runner).items():
            if key in saved:
                setattr(owner, name, saved[key])


def _places(runner: Runner) -> dict[str, tuple[Any, str]]:
    places = {}
    for prefix, module in unwrap(runner.model).named_modules():
        for path in _UNSAVED.get(type(module).__name__, ()):
            parent, _, name = path.rpartition(".")
            places[f"{prefix}.{path}"] = (attrgetter(parent)(module) if parent else module, name)
    return places


def refuse_idle_hooks(runner: Runner) -> None:
    """mmpretrain's `PreciseBNHook` acts only inside mmengine's own loops."""
    names = {type(hook).__name__ for hook in runner.hooks}
    if "PreciseBNHook" in names and any(True for _ in batch_norms(runner.model)):
        raise UserError(
            f"PreciseBNHook has no effect here. Remove it from custom_hooks. {STOCK_TRAINING}"
        )
