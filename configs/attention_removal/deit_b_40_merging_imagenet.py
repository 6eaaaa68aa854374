# For `test`: the slim model that deit_b_40_imagenet.py trains, with the paper's token merging.
_base_ = "deit_b_imagenet.py"

model = dict(backbone=dict(removed_attention=[0, 1, 3, 4, 6], token_merging=dict(r=24, start=1)))
load_from = "work_dirs/attention_removal_deit_b_40_imagenet/slim.pth"
