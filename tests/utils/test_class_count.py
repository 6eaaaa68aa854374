import pytest
from mmengine import Config

from shiftvit_mm.errors import UserError
from shiftvit_mm.utils.config import set_num_classes


def segmentor(weights):
    head = dict(num_classes=4, loss_decode=[dict(class_weight=weights)])
    return Config(dict(model=dict(decode_head=head)))


@pytest.mark.parametrize(
    ("given", "fitted", "notes"),
    [([1, 2, 3, 4], [1, 1], 1), ([2] * 4, [2, 2], 0), ([1, 5], [1, 5], 0)],
)
def test_class_weights_follow_the_data(given, fitted, notes):
    cfg = segmentor(given)
    assert len(set_num_classes(cfg, 2)) == notes
    assert cfg.model.decode_head.loss_decode[0].class_weight == fitted


def test_weights_for_no_known_classes_are_refused():
    with pytest.raises(UserError, match=r"has 3 weights\. Give 2"):
        set_num_classes(segmentor([1, 2, 3]), 2)


def test_a_panoptic_model_keeps_its_stuff_on_its_own_data():
    cfg = Config(dict(model=dict(panoptic_head=dict(num_things_classes=80, num_stuff_classes=53))))
    set_num_classes(cfg, 133)
    assert cfg.model.panoptic_head == dict(num_things_classes=80, num_stuff_classes=53)
