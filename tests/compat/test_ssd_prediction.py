import torch
from mmdet.models.dense_heads import SSDHead
from mmengine import ConfigDict


def test_ssd_predicts():
    anchors = dict(type="mmdet.AnchorGenerator", strides=[8], ratios=[1.0], scales=[1])
    limits = ConfigDict(score_thr=0.0, nms=dict(type="nms", iou_threshold=0.5), max_per_img=3)
    head = SSDHead(num_classes=2, in_channels=(4,), anchor_generator=anchors, test_cfg=limits)
    with torch.no_grad():
        outputs = head([torch.ones(1, 4, 4, 4)])
        (found,) = head.predict_by_feat(*outputs, batch_img_metas=[dict(img_shape=(32, 32))])
    assert len(found) == 3
