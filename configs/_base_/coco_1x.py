# Swin's COCO recipe: 12 epochs, multi-scale.
_base_ = ["mmdet::_base_/datasets/coco_instance.py", "runtime.py"]

default_scope = "mmdet"


def _resize(short_sides):
    scales = [(side, 1333) for side in short_sides]
    return dict(type="RandomChoiceResize", scales=scales, keep_ratio=True)


_crop = dict(
    type="RandomCrop", crop_type="absolute_range", crop_size=(384, 600), allow_negative_crop=True
)
_final_resize = _resize(range(480, 801, 32))
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True, with_mask=True),
    dict(type="RandomFlip", prob=0.5),
    dict(
        type="RandomChoice",
        transforms=[[_final_resize], [_resize((400, 500, 600)), _crop, _final_resize]],
    ),
    dict(type="PackDetInputs"),
]
del _resize, _crop, _final_resize
train_dataloader = dict(batch_size=2, num_workers=4, dataset=dict(pipeline=train_pipeline))
# The images held at once have a like shape, and share their random scale.
batch_by_size = True

auto_scale_lr = dict(enable=False, base_batch_size=16)
optim_wrapper = dict(
    type="OptimWrapper",
    constructor="shiftvit_mm.ComposedRulesConstructor",
    optimizer=dict(type="AdamW", lr=1e-4, weight_decay=0.05),
    paramwise_cfg=dict(norm_decay_mult=0.0, position_decay_mult=0.0),
)
train_cfg = dict(by_epoch=True, max_epochs=12, val_interval=1)
param_scheduler = [
    dict(type="LinearLR", by_epoch=False, start_factor=0.001, end=500),
    dict(type="MultiStepLR", by_epoch=True, milestones=[8, 11], gamma=0.1),
]
visualizer = dict(type="DetLocalVisualizer", vis_backends=[dict(type="LocalVisBackend")])
