backbone = dict(type="shiftvit_mm.SwinTransformer", arch="small")
channels = [96, 192, 384, 768]
imagenet_weights = dict(
    type="Pretrained", checkpoint="hf://timm/swin_small_patch4_window7_224.ms_in1k"
)
