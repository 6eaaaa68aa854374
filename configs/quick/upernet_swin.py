# The small UperNet, with a Swin of equal compute.
_base_ = "upernet.py"

model = dict(
    backbone=dict(
        type="shiftvit_mm.SwinTransformer",
        arch=dict(
            _delete_=True, embed_dims=16, depths=(2, 2, 2, 2), num_heads=(1, 2, 4, 8), mlp_ratio=2.5
        ),
        window_size=4,
        pad_small_map=True,
    ),
    decode_head=dict(in_channels=[16, 32, 64, 128]),
    auxiliary_head=dict(in_channels=64),
)
