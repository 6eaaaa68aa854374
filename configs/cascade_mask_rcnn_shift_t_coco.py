_base_ = ["_base_/cascade_mask_rcnn.py", "_base_/backbones/shift_t.py", "_base_/coco_1x.py"]

model = dict(
    backbone=dict(_base_.backbone, drop_path_rate=0.0, init_cfg=_base_.imagenet_weights),
    neck=dict(in_channels=_base_.channels),
)
