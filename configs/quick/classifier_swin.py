# The small classifier, with a Swin of equal compute.
_base_ = ["classifier.py", "../_base_/backbones/swin_quick.py"]

model = dict(
    backbone=dict(_base_.swin, patch_size=2), head=dict(in_channels=_base_.swin_channels[3])
)
