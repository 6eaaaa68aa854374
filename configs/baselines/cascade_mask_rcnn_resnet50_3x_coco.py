_base_ = "mmdet::cascade_rcnn/cascade-mask-rcnn_r50_fpn_ms-3x_coco.py"

# The stock config scores only boxes.
val_evaluator = dict(metric=["bbox", "segm"])
test_evaluator = val_evaluator
