# mmseg's Semantic FPN, with Shift-T and AdamW. Untrained: there are no weights or scores for it.
_base_ = ["mmseg::sem_fpn/fpn_r50_4xb4-160k_ade20k-512x512.py", "../_base_/backbones/shift_t.py"]

custom_imports = dict(imports=["shiftvit_mm"])
model = dict(
    pretrained=None,
    backbone=dict(
        _base_.backbone,
        _delete_=True,
        out_indices=(0, 1, 2, 3),
        drop_path_rate=0.1,
        init_cfg=_base_.imagenet_weights,
    ),
    neck=dict(in_channels=_base_.channels),
)
auto_scale_lr = dict(enable=False, base_batch_size=16)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=1e-4, weight_decay=1e-4))
param_scheduler = [dict(type="PolyLR", by_epoch=False, power=0.9, eta_min=0.0)]
