# select_layers picked these layers in the public Swin-T classifier, on only 32 images. They fade
# out while the detector trains. With a trained detector at hand, select on that instead.
_base_ = ["../mask_rcnn_swin_t_coco.py", "../_base_/dilution.py"]

custom_imports = dict(imports=[*_base_.custom_imports.imports, "shiftvit_mm.pruning.dilution"])
model = dict(backbone=dict(diluted_attention=[1, 5, 7]))
