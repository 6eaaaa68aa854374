import torch
from mmseg.models.decode_heads import DMHead
from mmseg.models.losses import CrossEntropyLoss
from torch.nn import functional


def test_class_weights_pass_over_ignored_pixels():
    torch.manual_seed(0)
    logits, labels, weights = torch.randn(2, 3, 4, 4), torch.randint(3, (2, 4, 4)), [1.0, 2.0, 5.0]
    labels[0, :2] = 255
    loss = CrossEntropyLoss(class_weight=weights)(logits, labels, ignore_index=255)
    expected = functional.cross_entropy(logits, labels, torch.tensor(weights), ignore_index=255)
    torch.testing.assert_close(loss, expected)


def test_dmnet_takes_channels_last_maps():
    head, x = DMHead(in_channels=4, channels=4, num_classes=3).eval(), torch.randn(2, 4, 5, 5)
    torch.testing.assert_close(head([x.to(memory_format=torch.channels_last)]), head([x]))
