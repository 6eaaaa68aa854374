backbone = dict(type="shiftvit_mm.SwinTransformer", arch="base")
channels = [128, 256, 512, 1024]
imagenet_weights = dict(
    type="Pretrained", checkpoint="hf://timm/swin_base_patch4_window7_224.ms_in1k"
)
