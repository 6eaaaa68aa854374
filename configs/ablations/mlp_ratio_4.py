# The paper's depths, at Shift-T's compute.
_base_ = "../shift_t_imagenet.py"

model = dict(
    backbone=dict(
        arch=dict(_delete_=True, embed_dims=96, depths=(2, 2, 12, 3), mlp_ratio=4, shift_div=12)
    )
)
