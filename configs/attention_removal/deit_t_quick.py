# Fine-tunes DeiT-T on small images, such as CIFAR's, in minutes on a CPU. Use it with --data.
_base_ = "deit_t_imagenet.py"

model = dict(backbone=dict(img_size=64, drop_path_rate=0.0), train_cfg=None)

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(64, 64), interpolation="bicubic"),
    dict(type="RandomCrop", crop_size=64, padding=6),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackInputs"),
]
test_pipeline = [*train_pipeline[:2], train_pipeline[-1]]
train_dataloader = dict(
    batch_size=32,
    sampler=dict(_delete_=True, type="DefaultSampler", shuffle=True),
    dataset=dict(pipeline=train_pipeline),
)
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader

mixed_precision = "native"
auto_scale_lr = dict(base_batch_size=32)
optim_wrapper = dict(optimizer=dict(lr=2e-4))
train_cfg = dict(_delete_=True, by_epoch=False, max_iters=800, val_interval=200)
param_scheduler = [
    dict(type="LinearLR", by_epoch=False, start_factor=0.01, end=40),
    dict(type="CosineAnnealingLR", by_epoch=False, begin=40),
]
default_hooks = dict(checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=200))
log_processor = dict(by_epoch=False)
