# Swin's ADE20K recipe, with mmseg's neck for plain ViTs. The paper's own is not known.
_base_ = ["../_base_/upernet.py", "../_base_/ade20k.py"]

model = dict(
    backbone=dict(
        type="shiftvit_mm.VisionTransformer",
        arch="deit_base",
        img_size=512,
        out_type="featmap",
        out_indices=(2, 5, 8, 11),
        drop_path_rate=0.1,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/deit_base_patch16_224.fb_in1k"),
    ),
    neck=dict(
        type="MultiLevelNeck", in_channels=[768] * 4, out_channels=768, scales=[4, 2, 1, 0.5]
    ),
    decode_head=dict(in_channels=[768] * 4),
    auxiliary_head=dict(in_channels=768),
)
