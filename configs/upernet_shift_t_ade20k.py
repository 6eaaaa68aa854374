_base_ = ["_base_/upernet.py", "_base_/backbones/shift_t.py", "_base_/ade20k.py"]

model = dict(
    backbone=dict(_base_.backbone, drop_path_rate=0.3, init_cfg=_base_.imagenet_weights),
    decode_head=dict(in_channels=_base_.channels),
    auxiliary_head=dict(in_channels=_base_.channels[2]),
)
