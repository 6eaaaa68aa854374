"""What the frozen OpenMMLab releases need on today's torch: one file per cause."""

from wrapt import register_post_import_hook

from . import (
    cpu_amp,
    cpu_distributed,
    external_bases,
    idle_warnings,
    mmcv_ops,
    multimodal,
    safe_globals,
    spawned_workers,
)

# Each remedy runs once its module is imported, at once if that has already happened.
_REMEDIES = {
    "mmcv": mmcv_ops.supply_missing_extension,
    "mmengine.optim.optimizer.amp_optimizer_wrapper": cpu_amp.allow_cpu,
    "mmengine.runner": cpu_distributed.allow_cpu,
    "mmpretrain.utils.dependency": multimodal.turn_off_beside_transformers_5,
    "multiprocessing.spawn": spawned_workers.import_package_first,
}


def arm() -> None:
    safe_globals.allow_checkpoint_classes()
    idle_warnings.silence()
    external_bases.find_by_module()
    for module, remedy in _REMEDIES.items():
        register_post_import_hook(remedy, module)
