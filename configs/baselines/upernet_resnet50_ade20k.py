_base_ = "mmseg::upernet/upernet_r50_4xb4-160k_ade20k-512x512.py"

# The stock config gives its total batch only in its name.
auto_scale_lr = dict(enable=False, base_batch_size=16)
