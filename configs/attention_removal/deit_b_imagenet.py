_base_ = "../_base_/deit_imagenet.py"

model = dict(backbone=dict(arch="deit_base"), head=dict(in_channels=768))
load_from = "hf://timm/deit_base_patch16_224.fb_in1k"
