"""Each tensor function against the plain computation that it replaces."""

import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from head_checks import assert_near, with_gradients
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.models.roi_heads.mask_heads.fcn_mask_head import _do_paste_mask
from pycocotools import mask as coco_mask

from shiftvit_mm.errors import UserError
from shiftvit_mm.models.detection.mask_pasting import paste_bitmaps, paste_rles
from shiftvit_mm.models.head_layers import Conv2d, to_nchw, to_nhwc
from shiftvit_mm.ops import upsampled, upsampled_loss, winograd
from shiftvit_mm.ops.sparse_matmul import bilinear_matrix, per_device, sparse_matmul

CPU = torch.device("cpu")
sides = st.integers(1, 20)
seeds = st.integers(0, 999)


def direct_conv(x, weight, bias):
    return to_nhwc(F.conv2d(to_nchw(x), weight, bias, padding=1))


def resize(x, size, align_corners):
    return F.interpolate(x, size, mode="bilinear", align_corners=align_corners)


def random_boxes(count, width, height):
    """Tiny, long, and partly or wholly outside the map."""
    corners = (torch.rand(count, 2) * 1.6 - 0.4) * torch.tensor([width, height])
    extents = torch.rand(count, 2) ** 3 * torch.tensor([width, height]) * 1.5 + 0.01
    return torch.cat([corners, corners + extents], dim=1)


def assert_same_conv(function, *inputs):
    expected = with_gradients(direct_conv, *(tensor.double() for tensor in inputs))
    assert_near(with_gradients(function, *inputs), expected, 5e-6)


@settings(max_examples=12)
@given(st.integers(1, 3), sides, sides, st.sampled_from([1, 1000, 2**21]))
def test_winograd_equals_the_convolution_on_any_size(batch, height, width, chunk):
    torch.manual_seed(0)
    inputs = torch.randn(batch, height, width, 5), torch.randn(7, 5, 3, 3), torch.randn(7)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "_CHUNK_VALUES", chunk)
        assert_same_conv(winograd._Winograd.apply, *inputs)


def test_winograds_kernels_are_packed_for_each_size_of_chunk(monkeypatch):
    """With any other, oneDNN may convert them in every call."""
    pack, convolve = torch.ops.mkldnn._reorder_convolution_weight, winograd._tile_outputs
    packed_for, sizes = {}, set()

    def noting_pack(*arguments):
        kernels = pack(*arguments)
        packed_for[id(kernels)] = arguments[-1][2]
        return kernels

    def noting_convolve(x, patches, kernels):
        sizes.add((len(patches), packed_for[id(kernels)]))
        return convolve(x, patches, kernels)

    monkeypatch.setattr(torch.ops.mkldnn, "_reorder_convolution_weight", noting_pack)
    monkeypatch.setattr(winograd, "_tile_outputs", noting_convolve)
    monkeypatch.setattr(winograd, "_CHUNK_VALUES", 36 * 5 * 8)
    winograd._Winograd.apply(torch.randn(1, 20, 12, 5), torch.randn(7, 5, 3, 3), None)
    assert sizes == {(9, 9), (6, 6)}


def test_wide_layers_take_winograd_and_stay_accurate():
    torch.manual_seed(0)
    x, weight = torch.randn(1, 91, 93, 128).relu(), torch.randn(128, 128, 3, 3, requires_grad=True)
    assert "Winograd" in winograd.conv3x3(x, weight).grad_fn.name()
    winograd.conv3x3(x, weight).relu_().sum().backward()  # ConvModule activates in place.
    assert_same_conv(winograd.conv3x3, x, weight, torch.randn(128))


@pytest.mark.parametrize(
    "options",
    [
        dict(kernel_size=3, padding=1),
        dict(kernel_size=1),
        dict(kernel_size=3),
        dict(kernel_size=3, padding=1, stride=2),
        dict(kernel_size=3, padding=1, dilation=2),
        dict(kernel_size=3, padding=1, padding_mode="reflect"),
        dict(kernel_size=1, groups=2, bias=False),
    ],
)
def test_conv_layer_equals_torchs(options):
    layer, x = Conv2d(4, 6, **options), torch.randn(2, 4, 9, 7)
    assert_near(layer(x), torch.nn.Conv2d.forward(layer, x))


@given(st.lists(st.tuples(sides, sides), min_size=2, max_size=4), st.booleans())
def test_pyramid_convolution_equals_upsampling_first(sizes, align_corners):
    torch.manual_seed(0)
    maps = [torch.randn(2, *size, 3 + level) for level, size in enumerate(sizes)]
    inputs = torch.randn(4, sum(x.shape[3] for x in maps), 3, 3), torch.randn(4), *maps

    def reference(weight, bias, *maps):
        stacked = torch.cat([resize(to_nchw(x), sizes[0], align_corners) for x in maps], dim=1)
        return direct_conv(to_nhwc(stacked), weight, bias)

    def ours(weight, bias, *maps):
        return upsampled.pyramid_conv3x3(maps, weight, bias, align_corners)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(upsampled, "_CPU_FILTERS", 3)
        assert_near(with_gradients(ours, *inputs), with_gradients(reference, *inputs))


def test_a_matrix_that_a_cuda_graph_reads_outlives_the_cache(monkeypatch):
    ones = per_device(lambda device, size: torch.ones(size))
    with torch.inference_mode():
        read, other = weakref.ref(ones(CPU, 1)), weakref.ref(ones(CPU, 2))
    with monkeypatch.context() as patch:
        patch.setattr("shiftvit_mm.ops.sparse_matmul.is_recording", lambda device: True)
        assert ones(CPU, 1) is read()
        unfilled = ones(CPU, 3)
    assert ones(CPU, 3) is not unfilled
    for size in range(4, 99):
        ones(CPU, size)
    assert other() is None
    assert not read().is_inference()


def test_mixing_on_other_devices_has_the_same_shape():
    matrix, x = bilinear_matrix(CPU, 3, 8, False), torch.randn(2, 3, 4, 5)
    assert (
        sparse_matmul(matrix, x.to("meta")).shape == sparse_matmul(matrix, x).shape == (2, 8, 4, 5)
    )


@given(st.tuples(sides, sides), st.tuples(sides, sides), st.booleans(), st.sampled_from([1, 700]))
def test_loss_and_argmax_equal_upsampling_first(source, target, align_corners, band):
    torch.manual_seed(0)
    logits, labels = 10 * torch.randn(2, 5, *source), torch.randint(5, (2, *target))
    labels[torch.rand(labels.shape) < 0.2] = 255
    best = resize(logits, target, align_corners).argmax(1)

    def reference(logits):
        full = resize(logits, target, align_corners)
        return F.cross_entropy(full, labels, ignore_index=255, reduction="sum")

    def ours(logits):
        return upsampled_loss.upsampled_cross_entropy(logits, labels, labels != 255, align_corners)

    matrices = [bilinear_matrix(CPU, *s, align_corners) for s in zip(source, target, strict=True)]
    view = upsampled.Resampled(to_nhwc(logits)[0], *matrices)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(upsampled, "_CPU_BAND", band)
        patch.setattr(upsampled_loss, "_CPU_BAND", band)
        assert_near(with_gradients(lambda x: ours(x)[0], logits), with_gradients(reference, logits))
        assert ours(logits)[1] == (best == labels).sum()
        assert torch.equal(upsampled.resampled_argmax([view]), best[0])


@given(seeds, st.integers(1, 60), st.integers(1, 60))
def test_pasted_masks_equal_mmdets_and_their_encoding_pycocotools(seed, height, width):
    torch.manual_seed(seed)
    masks, boxes = torch.rand(8, 6, 6), random_boxes(8, width, height)
    masks[0], boxes[0] = 1, torch.tensor([-9, -9, width + 9, height + 9])
    boxes[1] = torch.tensor([0, 0, width, height])
    expected = _do_paste_mask(masks[:, None], boxes, height, width, skip_empty=False)[0]
    bitmaps = paste_bitmaps(masks, boxes, (height, width), 0.5)
    decided = (expected - 0.5).abs() > 1e-4
    assert torch.equal(bitmaps[decided], (expected >= 0.5)[decided])
    encoded = [coco_mask.encode(np.asfortranarray(mask, np.uint8)) for mask in bitmaps.numpy()]
    assert paste_rles(masks, boxes, (height, width), 0.5) == encoded


@pytest.mark.parametrize("box", [[2.2, 3, 2.2, 9], [1.2, 1, 8, 9.3]])
def test_soft_masks_and_boxes_without_width_paste_as_in_mmdet(box):
    torch.manual_seed(0)
    masks, boxes = torch.rand(1, 6, 6), torch.tensor([box])
    region, place = _do_paste_mask(masks[:, None], boxes, 12, 10)
    expected = torch.zeros(12, 10)
    expected[place] = region[0] * 255
    assert (paste_bitmaps(masks, boxes, (12, 10), -1)[0] - expected).abs().max() < 1.001


def test_encoding_needs_no_bitmap_of_the_photo():
    side = 60_000  # Its bitmap would take 3.6 GB.
    box = torch.tensor([[59_990.0, 100, 60_000, 120]])
    (encoded,) = paste_rles(torch.ones(1, 28, 28), box, (side, side), 0.5)
    assert coco_mask.toBbox(encoded).tolist() == [59_990, 100, 10, 20]


def test_soft_masks_cannot_be_encoded():
    with pytest.raises(UserError, match="RLE masks are binary"):
        paste_rles(torch.ones(1, 2, 2), torch.tensor([[0.0, 0, 4, 4]]), (8, 8), -1)
