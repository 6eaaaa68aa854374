# The small Mask R-CNN, with a Swin of equal compute.
_base_ = "mask_rcnn.py"

model = dict(
    backbone=dict(
        type="shiftvit_mm.SwinTransformer",
        arch=dict(
            _delete_=True, embed_dims=16, depths=(2, 2, 2, 2), num_heads=(1, 2, 4, 8), mlp_ratio=2.5
        ),
        window_size=4,
        pad_small_map=True,
    ),
    neck=dict(in_channels=[16, 32, 64, 128]),
)
