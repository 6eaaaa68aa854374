# AdamW, but still ReLU, BatchNorm and 90 epochs.
_base_ = "scheme_3_gelu.py"

model = dict(backbone=dict(act_cfg=dict(type="ReLU")))
