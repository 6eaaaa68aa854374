backbone = dict(type="shiftvit_mm.ShiftViT", arch="tiny_light")
channels = [96, 192, 384, 768]
imagenet_weights = dict(
    type="Pretrained",
    checkpoint="https://github.com/microsoft/SPACH/releases/download/v1.0/shiftvit_tiny_light.pth",
)
