import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmcv import ops
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss, sigmoid_focal_loss
from torch.nn.functional import one_hot

from shiftvit_mm.compat.mmcv_ops import has_compiled_extension
from shiftvit_mm.errors import UserError

pytestmark = pytest.mark.skipif(has_compiled_extension(), reason="a compiled mmcv is in use")


@given(
    seed=st.integers(0, 999),
    classes=st.integers(1, 6),
    gamma=st.sampled_from([0.0, 0.5, 2.0]),
    alpha=st.floats(0.1, 0.9),
)
def test_focal_loss_matches_mmdets_python_form(seed, classes, gamma, alpha):
    generator = torch.Generator().manual_seed(seed)
    logits = (4 * torch.randn(9, classes, generator=generator).double()).requires_grad_()
    labels = torch.randint(classes + 1, (9,), generator=generator)
    targets = one_hot(labels, classes + 1)[:, :classes]

    ours = sigmoid_focal_loss(logits, labels, gamma=gamma, alpha=alpha)
    expected = py_sigmoid_focal_loss(logits, targets, gamma=gamma, alpha=alpha)

    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (ours, expected)))


@pytest.mark.parametrize(("offset", "kept"), [(0, [1, 0]), (1, [1])])
def test_nms_orders_by_score_and_honours_the_offset(offset, kept):
    # The boxes overlap by 1/3, or by 1/2 when their last pixel counts.
    boxes = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2]])
    assert ops.nms(boxes, torch.tensor([0.2, 0.9]), 0.4, offset)[1].tolist() == kept


def test_roi_align_averages_a_ramp_and_has_the_right_gradient():
    ramp = torch.arange(8.0).double().expand(1, 1, 8, 8).clone().requires_grad_()
    rois = torch.tensor([[0, 2, 2, 10, 10]]).double()
    pool = ops.RoIAlign(2, spatial_scale=0.5)

    assert pool(ramp, rois)[0, 0].tolist() == [[1.5, 3.5], [1.5, 3.5]]
    assert torch.autograd.gradcheck(lambda x: pool(x, rois), ramp)


def test_other_ops_name_themselves_and_the_cure():
    with pytest.raises(UserError, match=r"softnms.*Install full mmcv"):
        ops.soft_nms(torch.tensor([[0.0, 0, 2, 2]]), torch.ones(1))
    with pytest.raises(UserError, match="pool_mode='max'"):
        ops.RoIAlign(2, pool_mode="max")(torch.ones(1, 1, 4, 4), torch.zeros(1, 5))
