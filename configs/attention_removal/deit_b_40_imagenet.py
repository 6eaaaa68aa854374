_base_ = ["deit_b_imagenet.py", "../_base_/dilution.py"]

model = dict(backbone=dict(diluted_attention=[0, 1, 3, 4, 6]))
