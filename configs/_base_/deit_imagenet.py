# The attention-removal paper's recipe: DeiT's, for 400 epochs from the public weights.
_base_ = ["classifier.py", "imagenet.py"]

custom_imports = dict(imports=[*_base_.custom_imports.imports, "shiftvit_mm.pruning.dilution"])
model = dict(backbone=dict(type="shiftvit_mm.VisionTransformer", drop_path_rate=0.1), neck=None)

auto_scale_lr = dict(base_batch_size=2048)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
train_cfg = dict(max_epochs=400)
param_scheduler = [
    dict(type="shiftvit_mm.WarmupCosineLR", warmup_epochs=5, start_factor=5e-4, eta_min=1e-5)
]
