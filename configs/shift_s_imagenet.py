_base_ = ["_base_/classifier.py", "_base_/backbones/shift_s.py", "_base_/imagenet.py"]

model = dict(
    backbone=dict(_base_.backbone, drop_path_rate=0.4),
    head=dict(in_channels=_base_.channels[3]),
)
