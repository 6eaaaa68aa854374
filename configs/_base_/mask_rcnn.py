_base_ = "mmdet::_base_/models/mask-rcnn_r50_fpn.py"

custom_imports = dict(imports=["shiftvit_mm", "shiftvit_mm.engine.optimizer"])
model = dict(backbone=dict(_delete_=True, out_indices=(0, 1, 2, 3)))
