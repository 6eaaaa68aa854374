backbone = dict(
    type="shiftvit_mm.ShiftViT",
    arch=dict(embed_dims=24, depths=(2, 2, 2, 2), mlp_ratio=2, shift_div=12),
)
channels = [24, 48, 96, 192]
