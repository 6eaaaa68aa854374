# mmdet's RetinaNet, with Shift-T and AdamW. Untrained: there are no weights or scores for it.
_base_ = ["mmdet::retinanet/retinanet_r50_fpn_1x_coco.py", "../_base_/backbones/shift_t.py"]

custom_imports = dict(imports=["shiftvit_mm"])
model = dict(
    backbone=dict(
        _base_.backbone,
        _delete_=True,
        out_indices=(1, 2, 3),
        drop_path_rate=0.1,
        init_cfg=_base_.imagenet_weights,
    ),
    neck=dict(in_channels=_base_.channels[1:], start_level=0),
)
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=1e-4, weight_decay=0.05),
    paramwise_cfg=dict(norm_decay_mult=0.0),
)
