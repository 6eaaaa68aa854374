# A small classifier of 32x32 images that learns from scratch in minutes on a CPU.
_base_ = ["../_base_/classifier.py", "../_base_/backbones/shift_quick.py", "../_base_/imagenet.py"]

model = dict(
    backbone=dict(_base_.backbone, patch_size=2),
    head=dict(in_channels=_base_.channels[3]),
    train_cfg=None,
)

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="ResizeEdge", scale=32, edge="short", interpolation="area"),
    dict(type="RandomCrop", crop_size=32, padding=4),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackInputs"),
]
test_pipeline = [*train_pipeline[:2], dict(type="CenterCrop", crop_size=32), train_pipeline[-1]]
train_dataloader = dict(
    batch_size=64,
    sampler=dict(_delete_=True, type="DefaultSampler", shuffle=True),
    dataset=dict(pipeline=train_pipeline),
)
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader

mixed_precision = "native"
auto_scale_lr = dict(base_batch_size=64)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
train_cfg = dict(_delete_=True, by_epoch=False, max_iters=3000, val_interval=750)
param_scheduler = [
    dict(type="LinearLR", by_epoch=False, start_factor=0.01, end=150),
    dict(type="CosineAnnealingLR", by_epoch=False, begin=150),
]
default_hooks = dict(checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=750))
log_processor = dict(by_epoch=False)
