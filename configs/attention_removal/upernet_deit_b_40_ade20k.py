# The layers are the paper's for ImageNet. They fade out while the segmentor trains.
_base_ = ["upernet_deit_b_ade20k.py", "../_base_/dilution.py"]

custom_imports = dict(imports=[*_base_.custom_imports.imports, "shiftvit_mm.pruning.dilution"])
model = dict(backbone=dict(diluted_attention=[0, 1, 3, 4, 6]))
