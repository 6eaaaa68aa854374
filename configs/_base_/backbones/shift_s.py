backbone = dict(type="shiftvit_mm.ShiftViT", arch="small")
channels = [96, 192, 384, 768]
imagenet_weights = dict(
    type="Pretrained",
    checkpoint="https://github.com/microsoft/SPACH/releases/download/v1.0/shiftvit_small_r2.pth",
)
