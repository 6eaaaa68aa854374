# The small UperNet, with a Swin of equal compute.
_base_ = ["upernet.py", "../_base_/backbones/swin_quick.py"]

model = dict(
    backbone=dict(_base_.swin, out_indices=(0, 1, 2, 3), pad_small_map=True),
    decode_head=dict(in_channels=_base_.swin_channels),
    auxiliary_head=dict(in_channels=_base_.swin_channels[2]),
)
