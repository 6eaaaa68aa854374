# A linear probe: only the head trains.
_base_ = "deit_b_cifar100.py"

model = dict(backbone=dict(frozen_stages=12), train_cfg=None)
optim_wrapper = dict(optimizer=dict(lr=1e-3, weight_decay=0.0))
