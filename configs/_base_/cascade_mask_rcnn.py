_base_ = "mmdet::_base_/models/cascade-mask-rcnn_r50_fpn.py"

custom_imports = dict(imports=["shiftvit_mm.engine.optimizer", "shiftvit_mm.models.detection"])
model = dict(
    type="shiftvit_mm.CascadeRCNN",
    data_preprocessor=dict(type="shiftvit_mm.DetDataPreprocessor"),
    backbone=dict(_delete_=True, out_indices=(0, 1, 2, 3)),
    neck=dict(type="shiftvit_mm.FPN"),
    rpn_head=dict(type="shiftvit_mm.RPNHead"),
    roi_head=dict(
        type="shiftvit_mm.CascadeRoIHead",
        bbox_roi_extractor=dict(type="shiftvit_mm.SingleRoIExtractor"),
        # Swin's box heads: four convolutions and one FC, with GIoU loss on per-class decoded boxes.
        bbox_head=[
            dict(
                stage,
                type="shiftvit_mm.ConvFCBBoxHead",
                num_shared_convs=4,
                num_shared_fcs=1,
                conv_out_channels=256,
                norm_cfg=dict(type="SyncBN"),
                reg_class_agnostic=False,
                reg_decoded_bbox=True,
                loss_bbox=dict(type="GIoULoss", loss_weight=10.0),
            )
            for stage in _base_.model.roi_head.bbox_head
        ],
        mask_roi_extractor=dict(type="shiftvit_mm.SingleRoIExtractor"),
        mask_head=dict(type="shiftvit_mm.FCNMaskHead"),
    ),
)
