# CIFAR-100 as class folders, enlarged to 224. The schedule is ours: the paper's is not known.
_base_ = "deit_b_imagenet.py"

whole_image = False  # The recipe crops, as on ImageNet.
model = dict(head=dict(num_classes=100))
data_preprocessor = dict(num_classes=100)

_folders = dict(_delete_=True, type="CustomDataset", data_root="data/cifar100")
train_dataloader = dict(dataset=dict(_folders, data_prefix="train", pipeline=_base_.train_pipeline))
val_dataloader = dict(dataset=dict(_folders, data_prefix="test", pipeline=_base_.test_pipeline))
test_dataloader = val_dataloader
del _folders

auto_scale_lr = dict(base_batch_size=512)
optim_wrapper = dict(optimizer=dict(lr=1e-4))
train_cfg = dict(max_epochs=100)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=5, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", eta_min=1e-6, begin=5, convert_to_iter_based=True),
]
