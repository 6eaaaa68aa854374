import torch
from mmdet.models.roi_heads.mask_heads import FCNMaskHead
from mmengine import ConfigDict


def test_a_mask_outside_the_image_is_empty():
    head = FCNMaskHead(num_convs=0, in_channels=1, conv_out_channels=1, num_classes=1)
    boxes = torch.tensor([[40.0, 40, 50, 50], [-30, 2, -20, 8], [2, 2, 6, 6]])
    meta = dict(scale_factor=(1.0, 1.0), ori_shape=(16, 16))
    masks = head._predict_by_feat_single(
        torch.full((3, 1, 4, 4), 9.0),
        boxes,
        torch.zeros(3).long(),
        meta,
        ConfigDict(mask_thr_binary=0.5),
    )
    assert masks.sum((1, 2)).tolist() == [0, 0, 16]
