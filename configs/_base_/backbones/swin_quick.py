# Of shift_quick's compute. It replaces that backbone in a config, so its names differ.
swin = dict(
    _delete_=True,
    type="shiftvit_mm.SwinTransformer",
    arch=dict(embed_dims=16, depths=(2, 2, 2, 2), num_heads=(1, 2, 4, 8), mlp_ratio=2.5),
    window_size=4,
)
swin_channels = [16, 32, 64, 128]
