# The small Mask R-CNN, with a Swin of equal compute.
_base_ = ["mask_rcnn.py", "../_base_/backbones/swin_quick.py"]

model = dict(
    backbone=dict(_base_.swin, out_indices=(0, 1, 2, 3), pad_small_map=True),
    neck=dict(in_channels=_base_.swin_channels),
)
