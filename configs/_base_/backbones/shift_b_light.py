backbone = dict(type="shiftvit_mm.ShiftViT", arch="base_light")
channels = [128, 256, 512, 1024]
# The authors released no weights of this size: train shift_b_light_imagenet.py first.
imagenet_weights = dict(type="Pretrained", checkpoint="work_dirs/shift_b_light_imagenet/best.pth")
