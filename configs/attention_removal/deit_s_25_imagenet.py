_base_ = ["deit_s_imagenet.py", "../_base_/dilution.py"]

model = dict(backbone=dict(diluted_attention=[0, 2, 4]))
