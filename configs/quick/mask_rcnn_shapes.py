# The demo's detector: the generated shapes need only 128 pixels and a few regions.
_base_ = "mask_rcnn.py"

model = dict(
    train_cfg=dict(rpn_proposal=dict(nms_pre=100, max_per_img=50), rcnn=dict(sampler=dict(num=32))),
    test_cfg=dict(rpn=dict(nms_pre=100, max_per_img=50)),
)

train_pipeline = _base_.train_pipeline
train_pipeline[2]["scale"] = (128, 128)
test_pipeline = _base_.test_pipeline
test_pipeline[1]["scale"] = (128, 128)
train_dataloader = dict(batch_size=4, dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader

auto_scale_lr = dict(base_batch_size=4)
train_cfg = dict(max_iters=800, val_interval=200)
