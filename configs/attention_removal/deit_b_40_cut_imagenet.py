_base_ = "deit_b_40_imagenet.py"

custom_hooks = [dict(type="shiftvit_mm.DilutionHook", end=0.0)]
