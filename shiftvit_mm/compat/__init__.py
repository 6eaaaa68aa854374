"""Patches that the frozen OpenMMLab releases need on today's torch: one file per cause."""

from wrapt import register_post_import_hook

from . import (
    collate_scope,
    cpu_amp,
    cpu_distributed,
    ddq_branches,
    dynamic_filters,
    external_bases,
    float32_boxes,
    layer_decay,
    library_warnings,
    mmcv_ops,
    multimodal,
    one_hot_labels,
    safe_globals,
    spawned_workers,
    ssd_prediction,
    stray_masks,
    weighted_cross_entropy,
)

# Each patch is applied once its module is imported, at once if that has already happened.
_PATCHES = {
    "mmcv": mmcv_ops.supply_missing_extension,
    "mmdet.models.detectors.ddq_detr": ddq_branches.share_from_the_start,
    "mmdet.models.roi_heads.mask_heads.fcn_mask_head": stray_masks.paste_anywhere,
    "mmdet.models.dense_heads.ssd_head": ssd_prediction.give_loss_attribute,
    "mmdet.engine.optimizers": layer_decay.accept_our_backbones,
    "mmseg.engine.optimizers": layer_decay.accept_our_backbones,
    "mmseg.models.decode_heads.dm_head": dynamic_filters.accept_channels_last,
    "mmseg.models.losses.cross_entropy_loss": weighted_cross_entropy.skip_ignored_pixels,
    "mmengine.optim.optimizer.amp_optimizer_wrapper": cpu_amp.allow_cpu,
    "mmengine.runner.runner": collate_scope.ignore_scope,
    "mmengine.runner": cpu_distributed.allow_cpu,
    "mmpretrain.models.losses.label_smooth_loss": one_hot_labels.leave_the_check_to_torch,
    "mmpretrain.utils.dependency": multimodal.disable_with_transformers_5,
    "multiprocessing.spawn": spawned_workers.import_package_first,
}


def apply_patches() -> None:
    """Patch the libraries in memory. Importing `shiftvit_mm` calls this."""
    safe_globals.allow_checkpoint_classes()
    library_warnings.ignore()
    external_bases.find_by_module()
    float32_boxes.patch_built_detectors()
    for module, patch in _PATCHES.items():
        register_post_import_hook(patch, module)
