# SGD, ReLU, BatchNorm and 90 epochs. The rate and decay are ResNet's: the paper's are not known.
_base_ = "scheme_2_adamw.py"

optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.4, momentum=0.9, weight_decay=1e-4))
