# The training scheme one step before Shift-T: 90 epochs in place of 300.
_base_ = "../shift_t_imagenet.py"

train_cfg = dict(max_epochs=90)
