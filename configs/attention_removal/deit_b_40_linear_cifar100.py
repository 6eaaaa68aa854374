_base_ = "deit_b_linear_cifar100.py"

model = dict(backbone=dict(removed_attention=[0, 1, 3, 4, 6]))
load_from = "work_dirs/attention_removal_deit_b_40_imagenet/slim.pth"
