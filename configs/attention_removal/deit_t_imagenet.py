_base_ = "../_base_/deit_imagenet.py"

model = dict(backbone=dict(arch="deit_tiny"), head=dict(in_channels=192))
load_from = "hf://timm/deit_tiny_patch16_224.fb_in1k"
