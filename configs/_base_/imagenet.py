# ShiftViT's ImageNet recipe. Unlike mmpretrain's for Swin, it repeats augmentation and never clips.
_base_ = ["mmpretrain::_base_/datasets/imagenet_bs64_swin_224.py", "runtime.py"]

default_scope = "mmpretrain"
env_cfg = dict(cudnn_benchmark=True)
val_dataloader = dict(num_workers=16, collate_fn=dict(type="default_collate"))
test_dataloader = val_dataloader
train_dataloader = dict(
    val_dataloader, batch_size=128, sampler=dict(type="RepeatAugSampler", num_repeats=3)
)

auto_scale_lr = dict(enable=False, base_batch_size=1024)
optim_wrapper = dict(
    type="OptimWrapper",
    constructor="shiftvit_mm.ComposedRulesConstructor",
    optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.05),
    paramwise_cfg=dict(flat_decay_mult=0.0, position_decay_mult=0.0),
)
train_cfg = dict(by_epoch=True, max_epochs=300, val_interval=1)
param_scheduler = [
    dict(type="shiftvit_mm.WarmupCosineLR", warmup_epochs=20, start_factor=1e-3, eta_min=1e-5)
]
visualizer = dict(type="UniversalVisualizer", vis_backends=[dict(type="LocalVisBackend")])
