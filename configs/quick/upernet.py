# A small UperNet that learns from scratch in minutes on a CPU.
_base_ = ["../_base_/upernet.py", "../_base_/backbones/shift_quick.py", "../_base_/ade20k.py"]

model = dict(
    data_preprocessor=dict(size=(128, 128)),
    backbone=_base_.backbone,
    decode_head=dict(in_channels=_base_.channels, channels=32),
    auxiliary_head=dict(in_channels=_base_.channels[2], channels=32),
)

train_pipeline = [
    *_base_.train_pipeline[:2],
    dict(type="RandomResize", scale=(256, 180), ratio_range=(0.75, 1.33), keep_ratio=True),
    dict(type="RandomCrop", crop_size=(128, 128)),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackSegInputs"),
]
test_pipeline = _base_.test_pipeline
test_pipeline[1]["scale"] = (256, 180)
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1]["transforms"][0] = [
    dict(type="Resize", scale=scale, keep_ratio=True)
    for scale in [(192, 135), (256, 180), (320, 225)]
]
train_dataloader = dict(batch_size=8, dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader

mixed_precision = "native"
auto_scale_lr = dict(base_batch_size=8)
optim_wrapper = dict(optimizer=dict(lr=2e-3, weight_decay=0.05))
train_cfg = dict(max_iters=2200, val_interval=550)
param_scheduler = [
    dict(type="LinearLR", by_epoch=False, start_factor=0.01, end=100),
    dict(type="CosineAnnealingLR", by_epoch=False, begin=100),
]
default_hooks = dict(checkpoint=dict(interval=550))
