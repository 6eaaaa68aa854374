# AdamW and GELU, but still BatchNorm and 90 epochs.
_base_ = "scheme_4_group_norm.py"

model = dict(backbone=dict(norm_cfg=dict(type="BN")))
