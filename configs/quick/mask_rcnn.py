# A small Mask R-CNN that learns from scratch in minutes on a CPU.
_base_ = ["../_base_/mask_rcnn.py", "../_base_/backbones/shift_quick.py", "../_base_/coco_1x.py"]

model = dict(
    backbone=_base_.backbone,
    neck=dict(in_channels=_base_.channels, out_channels=32),
    rpn_head=dict(in_channels=32, feat_channels=32, anchor_generator=dict(scales=[4])),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=32),
        bbox_head=dict(in_channels=32, fc_out_channels=128),
        mask_roi_extractor=dict(out_channels=32),
        mask_head=dict(in_channels=32, conv_out_channels=32, num_convs=2),
    ),
    train_cfg=dict(
        rpn_proposal=dict(nms_pre=200, max_per_img=100),
        rcnn=dict(sampler=dict(num=64)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=300, max_per_img=150)),
)

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True, with_mask=True),
    dict(type="Resize", scale=(256, 256), keep_ratio=True),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(256, 256), keep_ratio=True),
    *_base_.test_pipeline[2:],
]
train_dataloader = dict(batch_size=2, dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader

batch_by_size = False
mixed_precision = "native"
auto_scale_lr = dict(base_batch_size=2)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
train_cfg = dict(_delete_=True, by_epoch=False, max_iters=2400, val_interval=800)
param_scheduler = [
    dict(type="LinearLR", by_epoch=False, start_factor=0.01, end=100),
    dict(type="CosineAnnealingLR", by_epoch=False, begin=100),
]
default_hooks = dict(checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=800))
log_processor = dict(by_epoch=False)
