_base_ = "mmseg::_base_/models/upernet_swin.py"

custom_imports = dict(imports=["shiftvit_mm.engine.optimizer", "shiftvit_mm.models.segmentation"])
model = dict(
    type="shiftvit_mm.EncoderDecoder",
    data_preprocessor=dict(size=(512, 512)),
    backbone=dict(_delete_=True, out_indices=(0, 1, 2, 3)),
    decode_head=dict(type="shiftvit_mm.UPerHead", num_classes=150),
    auxiliary_head=dict(type="shiftvit_mm.FCNHead", num_classes=150),
)
