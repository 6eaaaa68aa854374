# mmdet's Mask2Former for instances, with Shift-T. Untrained: there are no weights or scores for it.
_base_ = [
    "mmdet::mask2former/mask2former_r50_8xb2-lsj-50e_coco.py",
    "../_base_/backbones/shift_t.py",
]

custom_imports = dict(imports=["shiftvit_mm"])
model = dict(
    backbone=dict(
        _base_.backbone,
        _delete_=True,
        out_indices=(0, 1, 2, 3),
        drop_path_rate=0.3,
        init_cfg=_base_.imagenet_weights,
    ),
    panoptic_head=dict(in_channels=_base_.channels),
)
