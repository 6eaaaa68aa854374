# mmdet's DINO with four scales, with Shift-T. Untrained: there are no weights or scores for it.
_base_ = ["mmdet::dino/dino-4scale_r50_8xb2-12e_coco.py", "../_base_/backbones/shift_t.py"]

custom_imports = dict(imports=["shiftvit_mm"])
model = dict(
    backbone=dict(
        _base_.backbone,
        _delete_=True,
        out_indices=(1, 2, 3),
        drop_path_rate=0.1,
        init_cfg=_base_.imagenet_weights,
    ),
    neck=dict(in_channels=_base_.channels[1:]),
)
