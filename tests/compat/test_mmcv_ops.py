import math
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmcv import ops
from mmcv.cnn import build_conv_layer, build_norm_layer
from mmcv.ops import multi_scale_deform_attn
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


def test_other_layers_cannot_be_built_and_other_ops_name_themselves():
    with pytest.raises(UserError, match=r"RoIAlignRotated.*Install full mmcv"):
        ops.RoIAlignRotated(2, 1.0)
    with pytest.raises(UserError, match="pool_mode='max'"):
        ops.RoIAlign(2, pool_mode="max")
    with pytest.raises(UserError, match="box_iou_rotated"):
        ops.box_iou_rotated(torch.ones(1, 5), torch.ones(1, 5))


def random(*shapes, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(s, generator=generator).double().requires_grad_() for s in shapes]


def assert_agree(ours, expected, inputs):
    """The outputs are equal, and so are the gradients of a random sum of them."""
    torch.testing.assert_close(ours, expected)
    (grad,) = random(ours.shape, seed=1)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, grad) for y in (ours, expected)))


def bilinear(x, row, column):
    """A (C, H, W) map, amid zeros, at a point."""
    total = x[:, 0, 0] * 0
    top, left = math.floor(row.item()), math.floor(column.item())
    for i, j in product((top, top + 1), (left, left + 1)):
        if 0 <= i < x.shape[1] and 0 <= j < x.shape[2]:
            down = row - top if i > top else 1 - (row - top)
            across = column - left if j > left else 1 - (column - left)
            total = total + x[:, i, j] * down * across
    return total


def naive_deform_conv(x, offset, mask, weight, stride, padding, dilation):
    """With two groups of channels, both for the offsets and for the weights."""
    out = x.new_zeros(len(x), 2, len(weight) // 2, *offset.shape[2:])
    taps = list(product(range(2), *map(range, weight.shape[2:])))
    for n, row, column in product(range(len(x)), *map(range, offset.shape[2:])):
        for tap, (group, i, j) in enumerate(taps):
            down, across = offset[n, 2 * tap : 2 * tap + 2, row, column]
            value = bilinear(
                x[n].chunk(2)[group],
                row * stride[0] - padding[0] + i * dilation[0] + down,
                column * stride[1] - padding[1] + j * dilation[1] + across,
            )
            term = weight.chunk(2)[group][:, :, i, j] @ value * mask[n, tap, row, column]
            out[n, group, :, row, column] += term
    return out.flatten(1, 2)


@pytest.mark.parametrize("kind", ["DCN", "DCNv2"])
def test_deformable_convolutions_match_a_loop(kind):
    geometry = dict(stride=(2, 1), padding=(1, 0), dilation=(1, 2))
    torch.manual_seed(0)
    layer = build_conv_layer(dict(type=kind, deform_groups=2), 4, 6, (3, 2), groups=2, **geometry)
    for parameter in layer.double().parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    (x,) = random((2, 4, 3, 4))

    maps = layer.conv_offset(x)
    mask = maps[:, 24:].sigmoid() if kind == "DCNv2" else torch.ones_like(maps)
    expected = naive_deform_conv(x, maps[:, :24], mask, layer.weight, **geometry)
    if kind == "DCNv2":
        expected = expected + layer.bias[:, None, None]

    assert_agree(layer(x), expected, [x, *layer.parameters()])


def test_offsets_of_a_larger_level_are_read_from_their_start_as_dyhead_expects():
    x, offset, mask, weight = random((2, 2, 2, 2), (2, 4, 3, 4), (2, 2, 3, 4), (2, 1, 1, 1))
    read = [
        torch.stack([i.flatten()[: 4 * len(i)].view(-1, 2, 2) for i in m]) for m in (offset, mask)
    ]
    expected = naive_deform_conv(x, *read, weight, (1, 1), (0, 0), (1, 1))
    ours = ops.modulated_deform_conv2d(x, offset, mask, weight, None, 1, 0, 1, 2, 2)
    assert_agree(ours, expected, [x, offset, mask, weight])


def test_deformable_sampling_of_coordinates_is_not_rounded_by_16_bit_offsets():
    x, offset = torch.full((1, 1, 2, 2), 1301.5), torch.zeros(1, 2, 2, 2).bfloat16()
    with torch.autocast("cpu"):
        assert torch.equal(ops.deform_conv2d(x, offset, torch.ones(1, 1, 1, 1)), x)


def test_a_diverged_offset_reaches_the_output_and_crashes_nothing():
    x, offset = random((1, 1, 5, 6), (1, 2, 5, 6))
    offset.data[0, 0, 1, 2] = offset.data[0, 1, 3, 0] = torch.nan
    out = ops.deform_conv2d(x, offset, x.new_ones(1, 1, 1, 1))
    out.sum().backward()
    assert out[0, 0].isnan().nonzero().tolist() == [[1, 2], [3, 0]]


def test_switchable_atrous_convolution_with_zero_offsets_equals_the_plain_one():
    torch.manual_seed(0)
    deformable, plain = (ops.SAConv2d(2, 3, 3, padding=1, use_deform=d).double() for d in (1, 0))
    plain.load_state_dict(deformable.state_dict(), strict=False)
    for layer in (deformable, plain):
        torch.nn.init.constant_(layer.switch.bias, 0.3)
    (x,) = random((1, 2, 5, 5))
    assert_agree(deformable(x), plain(x), [x])


def test_masked_convolution_matches_a_loop():
    x, mask = random((1, 2, 3, 4), (1, 3, 4))
    layer = ops.MaskedConv2d(2, 3, 3, padding=1).double()
    padded, expected = torch.nn.functional.pad(x[0], [1] * 4), x.new_zeros(1, 3, 3, 4)
    for i, j in (mask[0] > 0).nonzero():
        patch = padded[:, i : i + 3, j : j + 3]
        expected[0, :, i, j] = (layer.weight * patch).sum((1, 2, 3)) + layer.bias
    assert_agree(layer(x, mask), expected, [x, *layer.parameters()])


# Inside the maps, over their corner, over their far edge, far outside, and inside out.
ROIS = torch.tensor(
    [
        [1, 1.3, 2.1, 9.9, 7.2],
        [0, -3.1, -2.3, 4.4, 3.1],
        [1, 5.2, 0.7, 15.1, 11.6],
        [0, 40, 40, 44, 45],
        [0, 7.5, 2, 3.1, 6],
    ]
).double()


def test_roi_pool_matches_a_loop():
    (x,) = random((2, 2, 5, 6))
    expected = x.new_zeros(len(ROIS), 2, 2, 3)
    for (r, (n, *box)), i, j in product(enumerate(ROIS.tolist()), range(2), range(3)):
        height, width = (box[3] + 1 - box[1]) / 4, (box[2] + 1 - box[0]) / 6
        top, left = box[1] / 2 + i * height, box[0] / 2 + j * width
        touched = [
            x[int(n), :, row, column]
            for row, column in product(range(5), range(6))
            if top - 1 < row < top + height and left - 1 < column < left + width
        ]
        if touched and width > 0:
            expected[r, :, i, j] = torch.stack(touched).amax(0)
    assert_agree(ops.RoIPool((2, 3), 0.5)(x, ROIS), expected, [x])
    assert ops.RoIPool((2, 3))(x, ROIS[:0]).shape == (0, 2, 2, 3)


@pytest.mark.parametrize(("ratio", "moves"), [(0, True), (2, True), (0, False)])
def test_deformable_roi_pooling_matches_a_loop(ratio, moves):
    x, offset = random((2, 2, 5, 6), (len(ROIS), 2, 2, 3))
    expected = x.new_zeros(len(ROIS), 2, 2, 3)
    for (r, (n, *box)), i, j in product(enumerate(ROIS.tolist()), range(2), range(3)):
        height, width = (box[3] - box[1]) / 2, (box[2] - box[0]) / 2
        rows, columns = ratio or math.ceil(height / 2), ratio or math.ceil(width / 3)
        across, down = 0.2 * offset[r, :, i, j] * moves
        for a, b in product(range(rows), range(columns)):
            row = box[1] / 2 - 0.5 + height * (down + (i + (a + 0.5) / rows) / 2)
            column = box[0] / 2 - 0.5 + width * (across + (j + (b + 0.5) / columns) / 3)
            if -1 <= row <= 5 and -1 <= column <= 6:
                value = bilinear(x[int(n)], row.clamp(0, 4), column.clamp(0, 5))
                expected[r, :, i, j] += value / (rows * columns)
    ours = ops.DeformRoIPool((2, 3), 0.5, ratio, gamma=0.2)(x, ROIS, offset if moves else None)
    assert_agree(ours, expected, [x, offset] if moves else [x])


@pytest.mark.parametrize("layer", [ops.CARAFE, ops.CARAFENaive])
def test_carafe_matches_a_loop(layer):
    x, masks = random((2, 4, 2, 3), (2, 18, 4, 6))
    expected = x.new_zeros(2, 4, 4, 6)
    for c, row, column, i, j in product(*map(range, (4, 4, 6, 3, 3))):
        source = row // 2 + i - 1, column // 2 + j - 1
        if 0 <= source[0] < 2 and 0 <= source[1] < 3:
            weight = masks[:, c // 2 * 9 + i * 3 + j, row, column]
            expected[:, c, row, column] += x[:, c, source[0], source[1]] * weight
    assert_agree(layer(3, 2, 2)(x, masks), expected, [x, masks])


@given(
    kind=st.sampled_from(["collect", "distribute"]),
    window=st.tuples(st.integers(1, 4), st.integers(1, 6)),
)
def test_psa_mask_matches_a_loop(kind, window):
    (x,) = random((2, math.prod(window), 2, 3))
    expected = x.new_zeros(2, 6, 2, 3)
    for row, column, i, j in product(*map(range, (2, 3, *window))):
        far_row, far_column = row + i - (window[0] - 1) // 2, column + j - (window[1] - 1) // 2
        if 0 <= far_row < 2 and 0 <= far_column < 3:
            value = x[:, i * window[1] + j, row, column]
            if kind == "collect":
                expected[:, far_row * 3 + far_column, row, column] = value
            else:
                expected[:, row * 3 + column, far_row, far_column] = value
    assert_agree(ops.PSAMask(kind, window)(x), expected, [x])


def test_the_deformable_attention_that_mmcv_calls_on_a_gpu_matches_a_loop():
    value, points, weights = random((1, 8, 2, 3), (1, 2, 2, 2, 2, 2), (1, 2, 2, 2, 2))
    shapes, starts, spots = torch.tensor([[2, 3], [1, 2]]), torch.tensor([0, 6]), points * 0.3 + 0.5
    expected = value.new_zeros(1, 2, 2, 3)
    for query, head, level, point in product(range(2), repeat=4):
        (height, width), start = shapes[level].tolist(), starts[level]
        maps = value[0, start : start + height * width, head].T.reshape(3, height, width)
        across, down = points[0, query, head, level, point] * 0.3 + 0.5
        sampled = bilinear(maps, down * height - 0.5, across * width - 0.5)
        expected[0, query, head] += sampled * weights[0, query, head, level, point]
    attend = multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply
    ours = attend(value, shapes, starts, spots, weights, 64)
    assert_agree(ours, expected.flatten(2), [value, points, weights])


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_softmax_focal_loss_matches_its_formula(reduction):
    (logits,), labels = random((4, 3)), torch.tensor([2, 0, 1, 2])
    weight = torch.tensor([0.5, 1, 2]).double()
    hit = logits.softmax(1)[range(4), labels]
    terms = -0.3 * (1 - hit) ** 1.5 * hit.log() * weight[labels]
    expected = dict(none=terms, mean=terms.mean(), sum=terms.sum())[reduction]
    ours = ops.SoftmaxFocalLoss(1.5, 0.3, weight, reduction)(logits, labels)
    assert_agree(ours, expected, [logits])


def crowded_detections(seed, count):
    values = torch.rand(count, 5, generator=torch.Generator().manual_seed(seed)).double()
    return torch.cat(
        [4 * values[:, :2], 4 * (values[:, :2] + values[:, 2:4] + 1), values[:, 4:]], 1
    )


def iou(a, b, offset=0):
    def area(left, top, right, bottom):
        return max(right - left + offset, 0) * max(bottom - top + offset, 0)

    shared = area(*map(max, a[:2], b[:2]), *map(min, a[2:4], b[2:4]))
    return shared / (area(*a[:4]) + area(*b[:4]) - shared)


@given(
    seed=st.integers(0, 999),
    count=st.integers(0, 12),
    method=st.sampled_from(["naive", "linear", "gaussian"]),
    offset=st.integers(0, 1),
)
def test_soft_nms_matches_a_loop(seed, count, method, offset):
    detections = crowded_detections(seed, count)
    remaining, expected = dict(enumerate(detections.tolist())), {}
    while remaining:
        best = max(remaining, key=lambda i: remaining[i][4])
        expected[best] = remaining.pop(best)
        for box in remaining.values():
            overlap = iou(expected[best], box, offset)
            if method == "gaussian":
                box[4] *= math.exp(-(overlap**2) / 0.6)
            elif overlap >= 0.4:
                box[4] *= 1 - overlap if method == "linear" else 0
        remaining = {i: box for i, box in remaining.items() if box[4] >= 0.1}

    ours, kept = ops.soft_nms(detections[:, :4], detections[:, 4], 0.4, 0.6, 0.1, method, offset)

    assert kept.tolist() == list(expected)
    torch.testing.assert_close(ours, ours.new_tensor(list(expected.values())).view(-1, 5))
    assert torch.equal(detections, crowded_detections(seed, count))


@given(seed=st.integers(0, 999), count=st.integers(0, 12))
def test_nms_match_puts_each_box_behind_the_best_kept_box_that_it_overlaps(seed, count):
    detections = crowded_detections(seed, count)
    boxes, groups = detections.tolist(), {}
    for i in detections[:, 4].argsort(descending=True).tolist():
        leader = next((kept for kept in groups if iou(boxes[kept], boxes[i]) >= 0.4), i)
        groups.setdefault(leader, []).append(i)
    assert [group.tolist() for group in ops.nms_match(detections, 0.4)] == list(groups.values())


def test_mmsyncbn_is_torchs_layer_under_the_same_name_in_a_state_dict():
    name, layer = build_norm_layer(dict(type="MMSyncBN"), 2)
    assert (name, type(layer)) == ("bn", torch.nn.SyncBatchNorm)
