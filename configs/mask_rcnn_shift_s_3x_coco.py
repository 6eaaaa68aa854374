_base_ = ["_base_/mask_rcnn.py", "_base_/backbones/shift_s.py", "_base_/coco_3x.py"]

model = dict(
    backbone=dict(_base_.backbone, drop_path_rate=0.2, init_cfg=_base_.imagenet_weights),
    neck=dict(in_channels=_base_.channels),
)
