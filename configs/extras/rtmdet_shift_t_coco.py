# mmdet's RTMDet-s, with Shift-T. Untrained: there are no weights or scores for it.
_base_ = ["mmdet::rtmdet/rtmdet_s_8xb32-300e_coco.py", "../_base_/backbones/shift_t.py"]

custom_imports = dict(imports=["shiftvit_mm"])
model = dict(
    # The ImageNet weights expect RGB.
    data_preprocessor=dict(
        mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True
    ),
    backbone=dict(
        _base_.backbone,
        _delete_=True,
        out_indices=(1, 2, 3),
        drop_path_rate=0.1,
        init_cfg=_base_.imagenet_weights,
    ),
    neck=dict(in_channels=_base_.channels[1:]),
)
# The recipe's rate is for 256 images a step, and too high for a pretrained transformer.
auto_scale_lr = dict(base_batch_size=256)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1))))
