_base_ = "mmdet::mask_rcnn/mask-rcnn_r50_fpn_ms-poly-3x_coco.py"
