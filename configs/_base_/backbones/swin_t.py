backbone = dict(type="shiftvit_mm.SwinTransformer", arch="tiny")
channels = [96, 192, 384, 768]
imagenet_weights = dict(
    type="Pretrained", checkpoint="hf://timm/swin_tiny_patch4_window7_224.ms_in1k"
)
