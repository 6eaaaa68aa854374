_base_ = "../shift_t_imagenet.py"

model = dict(backbone=dict(shift_pixels=2))
