# The paper's depths are not known: these match Shift-T's compute.
_base_ = "../shift_t_imagenet.py"

model = dict(
    backbone=dict(
        arch=dict(_delete_=True, embed_dims=96, depths=(12, 16, 36, 12), mlp_ratio=1, shift_div=12)
    )
)
