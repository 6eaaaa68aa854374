_base_ = "mmdet::_base_/models/mask-rcnn_r50_fpn.py"

custom_imports = dict(imports=["shiftvit_mm.engine.optimizer", "shiftvit_mm.models.detection"])
model = dict(
    type="shiftvit_mm.MaskRCNN",
    data_preprocessor=dict(type="shiftvit_mm.DetDataPreprocessor"),
    backbone=dict(_delete_=True, out_indices=(0, 1, 2, 3)),
    neck=dict(type="shiftvit_mm.FPN"),
    rpn_head=dict(type="shiftvit_mm.RPNHead"),
    roi_head=dict(
        type="shiftvit_mm.StandardRoIHead",
        bbox_roi_extractor=dict(type="shiftvit_mm.SingleRoIExtractor"),
        bbox_head=dict(type="shiftvit_mm.Shared2FCBBoxHead"),
        mask_roi_extractor=dict(type="shiftvit_mm.SingleRoIExtractor"),
        mask_head=dict(type="shiftvit_mm.FCNMaskHead"),
    ),
)
