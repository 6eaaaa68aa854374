# The real Swin-T, from its ImageNet weights, under the small UperNet's narrow head.
_base_ = "upernet.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="shiftvit_mm.SwinTransformer",
        arch="tiny",
        out_indices=(0, 1, 2, 3),
        pad_small_map=True,
        init_cfg=dict(
            type="Pretrained", checkpoint="hf://timm/swin_tiny_patch4_window7_224.ms_in1k"
        ),
    ),
    decode_head=dict(in_channels=[96, 192, 384, 768]),
    auxiliary_head=dict(in_channels=384),
)

train_dataloader = dict(batch_size=4)
auto_scale_lr = dict(base_batch_size=4)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1))))
