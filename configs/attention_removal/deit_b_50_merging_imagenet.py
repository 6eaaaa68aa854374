# For `test`: the slim model that deit_b_50_imagenet.py trains, with the paper's token merging.
_base_ = "deit_b_imagenet.py"

model = dict(backbone=dict(removed_attention=[0, 1, 3, 4, 6, 9], token_merging=dict(r=14, start=0)))
load_from = "work_dirs/attention_removal_deit_b_50_imagenet/slim.pth"
