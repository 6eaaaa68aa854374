_base_ = ["_base_/mask_rcnn.py", "_base_/backbones/swin_b.py", "_base_/coco_1x.py"]

model = dict(
    backbone=dict(
        _base_.backbone, drop_path_rate=0.3, pad_small_map=True, init_cfg=_base_.imagenet_weights
    ),
    neck=dict(in_channels=_base_.channels),
)
