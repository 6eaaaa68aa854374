# Swin's ADE20K recipe: 160,000 steps on 512x512 crops.
_base_ = ["mmseg::_base_/datasets/ade20k.py", "runtime.py"]

default_scope = "mmseg"
env_cfg = dict(cudnn_benchmark=True)
train_dataloader = dict(batch_size=2)

tta_model = dict(type="shiftvit_mm.SegTTAModel")
tta_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(
        type="TestTimeAug",
        transforms=[
            # The ratios apply to the test size. mmseg's own apply to each photo's size.
            [
                dict(type="Resize", scale=(int(2048 * ratio), int(512 * ratio)), keep_ratio=True)
                for ratio in _base_.img_ratios
            ],
            [dict(type="RandomFlip", prob=0.0), dict(type="RandomFlip", prob=1.0)],
            [dict(type="LoadAnnotations")],
            [dict(type="PackSegInputs")],
        ],
    ),
]

auto_scale_lr = dict(enable=False, base_batch_size=16)
optim_wrapper = dict(
    type="OptimWrapper",
    constructor="shiftvit_mm.ComposedRulesConstructor",
    optimizer=dict(type="AdamW", lr=6e-5, weight_decay=0.01),
    paramwise_cfg=dict(norm_decay_mult=0.0, position_decay_mult=0.0),
)
train_cfg = dict(by_epoch=False, max_iters=160_000, val_interval=16_000)
param_scheduler = [
    dict(type="LinearLR", by_epoch=False, start_factor=1e-6, end=1500),
    # As in mmcv 1, the decay runs from the first step, and the warm-up scales it.
    dict(type="PolyLR", by_epoch=False, power=1.0, eta_min=0.0),
]
default_hooks = dict(checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=16_000))
log_processor = dict(by_epoch=False)
visualizer = dict(type="SegLocalVisualizer", vis_backends=[dict(type="LocalVisBackend")])
