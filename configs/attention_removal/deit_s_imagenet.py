_base_ = "../_base_/deit_imagenet.py"

model = dict(backbone=dict(arch="deit_small"), head=dict(in_channels=384))
load_from = "hf://timm/deit_small_patch16_224.fb_in1k"
