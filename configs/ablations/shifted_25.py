# A quarter of the channels move, where Shift-T moves a third.
_base_ = "../shift_t_imagenet.py"

model = dict(
    backbone=dict(
        arch=dict(_delete_=True, embed_dims=96, depths=(6, 8, 18, 6), mlp_ratio=2, shift_div=16)
    )
)
