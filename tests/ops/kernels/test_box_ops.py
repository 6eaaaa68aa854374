"""Matching, NMS and RoIAlign against mmdet and torchvision, on the plain path and the kernels'."""

import math
from unittest import mock

import pytest
import torch
import torchvision
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mmdet.models.task_modules import MaxIoUAssigner
from mmdet.structures.bbox import bbox_overlaps
from torch.utils._python_dispatch import TorchDispatchMode

from shiftvit_mm.ops.detection import matching, nms, roi_align
from shiftvit_mm.ops.detection.random_boxes import random_boxes

both_paths = pytest.mark.parametrize(
    "path", ["plain", pytest.param("kernel", marks=pytest.mark.interpreted)]
)
QUICK = settings(derandomize=True, deadline=None, database=None)  # For the interpreter's process.
MATCH = dict(plain=matching.plain_match_boxes, kernel=matching.match_op)
NMS = dict(plain=nms.plain_nms, kernel=nms.nms_op)
POOL = dict(plain=roi_align.plain_roi_align, kernel=roi_align.roi_align_op)
seeds, shares = st.integers(0, 999), st.sampled_from([0.0, 0.1, 0.9, 1.0])


def spoil(boxes, share):
    """Which boxes are valid. The others are made NaN."""
    valid = torch.rand(boxes.shape[:2]) < share
    return boxes.where(valid[..., None], math.nan), valid


def assert_matches_mmdet(path, boxes, valid, objects, counts, min_best_iou):
    objects_valid = torch.arange(objects.shape[1]) < torch.tensor(counts)[:, None]
    iou, index, is_best = MATCH[path](boxes, valid, objects, objects_valid, min_best_iou)
    assert not is_best[~valid].any()
    assert ((index >= 0) & (index < objects.shape[1])).all()
    # No IoU reaches 2, so only the rule for an object's best boxes assigns.
    assigner = MaxIoUAssigner(2.0, 0.0, min_best_iou, match_low_quality=min_best_iou is not None)
    for image, (count, real) in enumerate(zip(counts, valid, strict=True)):
        overlaps = bbox_overlaps(objects[image, :count], boxes[image, real])
        result = assigner.assign_wrt_overlaps(overlaps, torch.zeros(count).long())
        first = overlaps.max(0).indices if count else 0
        is_taken = result.gt_inds > 0
        assert torch.equal(iou[image, real], result.max_overlaps)
        assert torch.equal(is_best[image, real], is_taken)
        assert torch.equal(index[image, real], torch.where(is_taken, result.gt_inds - 1, first))


@both_paths
@settings(QUICK, max_examples=8)
@given(
    seeds,
    st.sampled_from([0, 1, 40, 513]),
    st.lists(st.integers(0, 5), min_size=1, max_size=2),
    shares,
    st.sampled_from([None, 0.0, 0.3, 0.5]),
    st.booleans(),
)
@example(0, 1100, [5, 0, 2], 0.9, 0.3, False)
@example(1, 600, [4, 5], 0.5, 0.0, True)
@example(2, 600, [5], 1.0, None, True)
def test_matching_equals_mmdets(path, seed, count, counts, share, min_best_iou, is_shared):
    torch.manual_seed(seed)
    boxes, valid = spoil(random_boxes((len(counts), count), 777, seed), share)
    if is_shared:
        boxes = random_boxes((count,), 777, seed).expand_as(boxes)
    objects = random_boxes((len(counts), 5), 777, seed + 1)
    objects[:, 3] = objects[:, 0]
    with mock.patch.object(matching, "_CHUNK_VALUES", 1200):
        assert_matches_mmdet(path, boxes, valid, objects, counts, min_best_iou)


@both_paths
def test_an_iou_of_just_the_minimum_counts_and_tiny_unions_are_raised(path):
    objects = torch.tensor([[[0, 0, 10, 10], [0, 0, 1e-4, 1e-4]]])
    boxes = torch.tensor([[[0, 0, 10, 7], [0, 0, 1e-4, 1e-4], [0, 3, 10, 10], [9, 9, 1, 1]]])
    strided = boxes.mT.contiguous().mT
    assert_matches_mmdet(path, strided, torch.ones(1, 4).bool(), objects, [2], 0.7)


@both_paths
def test_a_box_that_is_not_finite_takes_no_object_from_the_others(path):
    boxes = torch.tensor([[[0, 0, math.nan, 9], [0, 0, math.inf, 9], [0, 0, 5, 10]]])
    objects, valid = torch.tensor([[[0.0, 0, 10, 10], [-9, -9, -5, -5]]]), torch.ones(1, 3).bool()
    iou, _, is_best = MATCH[path](boxes, valid, objects, valid[:, :2], 0.0)
    assert iou.tolist() == [[0, 0, 0.5]]
    assert is_best.tolist() == [[False, False, True]]


def assert_keeps_as_torchvision(path, boxes, valid, threshold, limit=None):
    keep = NMS[path](boxes, valid, threshold, limit)
    assert not keep[~valid].any()
    for problem, real, kept in zip(boxes, valid, keep, strict=True):
        places = real.nonzero()[:, 0]
        expected = places[torchvision.ops.nms(problem[places], -places.float(), threshold)]
        assert kept.nonzero()[:limit, 0].tolist() == expected[:limit].tolist()


@both_paths
@settings(QUICK, max_examples=8)
@given(
    seeds,
    st.integers(0, 2),
    st.sampled_from([0, 1, 63, 64, 130]),
    shares,
    st.sampled_from([0.0, 0.25, 0.5, 0.7]),
    st.sampled_from([None, 1, 50, 999]),
)
@example(0, 2, 330, 0.9, 0.5, None)
@example(1, 2, 330, 1.0, 0.7, 100)
@example(3, 5, 94, 0.5, 0.1, None)
@example(2, 1, 1100, 0.1, 0.25, None)
def test_nms_equals_torchvisions(path, seed, problems, count, share, threshold, limit):
    torch.manual_seed(seed)
    boxes, valid = spoil(random_boxes((problems, count), 777, seed), share)
    with mock.patch.object(nms, "_PROBLEMS_AT_ONCE", 2):
        assert_keeps_as_torchvision(path, boxes, valid, threshold, limit)


@both_paths
def test_nms_follows_a_chain_in_which_each_box_frees_the_next_but_one(path):
    boxes = torch.tensor([0.0, 0, 4, 1]) + torch.arange(70)[:, None] * torch.tensor([1, 0, 1, 0])
    valid = torch.arange(70) < torch.tensor([[70], [7]])
    keep = NMS[path](boxes.expand(2, -1, -1), valid, 0.5, None)
    assert torch.equal(keep, valid & (torch.arange(70) % 2 == 0))


@both_paths
@pytest.mark.parametrize("tenths", [3, 5, 7])
def test_nms_at_the_threshold_and_on_degenerate_boxes(path, tenths):
    """float32 rounds 0.3 up and 0.7 down."""
    odd = [[2, 2, 2, 2], [9, 9, 1, 1], [9, 1, 1, 9], [0, 0, math.nan, 9], [0, 0, math.inf, 9]]
    boxes = torch.tensor([[*odd, [0, 0, 10, 10], [0, 0, 10, tenths], *odd]])
    assert_keeps_as_torchvision(path, boxes, torch.ones(1, 12).bool(), tenths / 10)


def torchvision_pool(maps, rois, levels, scales, bins):
    pooled = (
        torchvision.ops.roi_align(x.permute(0, 3, 1, 2), rois.to(x), bins, scale, 0, aligned=True)
        for x, scale in zip(maps, scales, strict=True)
    )
    masked = (out * (levels == i)[:, None, None, None] for i, out in enumerate(pooled))
    return sum(masked).permute(0, 2, 3, 1)


def run_pool(pool, maps, rois, levels, bins):
    """The output and the maps' gradients. A padding row's gradient may be anything."""
    leaves = [x.detach().requires_grad_() for x in maps]
    torch.use_deterministic_algorithms(True)  # New tensors are then filled with NaN.
    try:
        out = pool(leaves, rois, levels, [0.25 / 2**i for i in range(len(maps))], list(bins))
        grad = torch.randint(-9, 9, out.shape, generator=torch.Generator().manual_seed(0)).to(out)
        if pool is not torchvision_pool:
            grad[levels < 0] = math.nan
        return [out, *torch.autograd.grad(out, leaves, grad)]
    finally:
        torch.use_deterministic_algorithms(False)


def assert_pools_as_torchvision(path, maps, rois, levels, bins, tolerance=2e-5):
    found = run_pool(POOL[path], maps, rois, levels, bins)
    expected = run_pool(torchvision_pool, [x.double() for x in maps], rois, levels, bins)
    for ours, exact in zip(found, expected, strict=True):
        assert ours.dtype == maps[0].dtype
        largest = exact.abs().max().item() if exact.numel() else 0
        torch.testing.assert_close(ours.double(), exact, rtol=0, atol=tolerance * largest)


def draw_rois(count, side, seed):
    return torch.cat([torch.randint(2, (count, 1)), random_boxes((count,), side, seed)], 1)


@both_paths
@settings(QUICK, max_examples=3)
@given(
    seeds,
    st.lists(st.tuples(st.integers(1, 12), st.integers(1, 12)), min_size=1, max_size=2),
    st.integers(1, 4),
    st.sampled_from([(7, 7), (1, 1), (2, 9)]),
)
@example(1, [(9, 17), (5, 7)], 3, (7, 7))
@example(2, [(10, 7)], 3, (14, 14))
@example(3, [(3, 4), (2, 2), (1, 2), (1, 1), (1, 1)], 6, (2, 3))
@example(4, [(3, 4), (2, 2)], 0, (7, 7))
def test_roi_align_equals_torchvisions(path, seed, sizes, count, bins):
    torch.manual_seed(seed)
    maps = [torch.randn(2, *size, 3) for size in sizes]
    rois, levels = draw_rois(count, 61.3, seed), torch.arange(count) % (len(maps) + 1)
    rois[:1, 1:] = torch.tensor([0, 0, 4 * sizes[0][1], 4 * sizes[0][0]])
    assert_pools_as_torchvision(path, maps, rois, levels.where(levels < len(maps), -1), bins)


@both_paths
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_roi_align_in_16_bits_whatever_the_autocast(path, dtype):
    torch.manual_seed(0)
    maps = [torch.randn(2, 130, 5, 8).to(dtype).permute(0, 2, 3, 1)]
    rois = torch.tensor([[1, 2.3, 1.1, 30.9, 17.7], [1, 9, 9, 12, 11]])
    with torch.autocast("cpu", torch.bfloat16):
        assert_pools_as_torchvision(
            path, maps, rois, torch.zeros(2).long(), (7, 7), torch.finfo(dtype).eps
        )


@both_paths
def test_roi_align_of_boxes_that_dwarf_the_map_or_have_no_area(path):
    torch.manual_seed(0)
    boxes = [[-901, -703, 955, 811], [-3, 2, 9, 700], [-9, -9, -1, -1], [5, 5, 5, 9], [9, 9, 1, 1]]
    rois = torch.cat([torch.zeros(5, 1), torch.tensor(boxes)], 1)
    maps = [torch.randn(1, 4, 5, 2)]
    assert_pools_as_torchvision(path, maps, rois, torch.zeros(5).long(), (2, 3), 1e-4)


@both_paths
def test_roi_align_gives_zeros_for_rows_that_make_no_sense(path):
    nan, inf = math.nan, math.inf
    boxes = [[nan, 0, 9, 9], [0, 0, 9, inf], [-inf, 0, inf, 9], [-3e38, -3e38, 3e38, 3e38]]
    rows = [[0, *box] for box in boxes] + [[image, 0, 0, 9, 9] for image in (nan, -1, 1, 0, 0)]
    levels = torch.tensor([0] * 7 + [1, 2**32])
    results = run_pool(POOL[path], [torch.ones(1, 4, 5, 2)], torch.tensor(rows), levels, (2, 2))
    assert not any(result.any() for result in results)


@pytest.mark.interpreted
def test_roi_align_with_more_boxes_than_one_scan_takes():
    import triton.language as tl

    from shiftvit_mm.ops.kernels import roi_align as kernels

    torch.manual_seed(0)
    maps, levels = [torch.randn(2, 4, 4, 1)], torch.tensor([0, -1, 0, 0, 0, 0, 0, 0, 0])
    with mock.patch.multiple(kernels, _SCAN=tl.constexpr(2), _SORT=tl.constexpr(4)):
        assert_pools_as_torchvision("kernel", maps, draw_rois(9, 16.3, 0), levels, (2, 2))


def test_on_meta_tensors_the_operators_called_do_not_depend_on_the_batch():
    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            calls[images].append(operator)
            return operator(*args, **kwargs or {})

    calls = {2: [], 16: []}
    for images in calls:
        with torch.device("meta"), Record():
            boxes, valid = torch.empty(images, 9, 4), torch.empty(images, 9).bool()
            maps = [torch.empty(images, side, 5, 8).half().requires_grad_() for side in (6, 3)]
            rois, levels = torch.empty(9 * images, 5), torch.empty(9 * images).long()
            matches = matching.match_boxes(boxes, valid, boxes[:, :2], valid[:, :2], 0.3)
            keep = nms.nms(boxes, valid, 0.5, 3)
            out = roi_align.roi_align(maps, rois, levels, (0.5, 0.25), (7, 3))
            grads = torch.autograd.grad(out.sum(), maps)
        assert {each.shape for each in (*matches, keep)} == {(images, 9)}
        assert [each.dtype for each in matches] == [torch.float32, torch.long, torch.bool]
        assert (out.shape, out.dtype) == ((9 * images, 7, 3, 8), torch.float16)
        assert [grad.shape for grad in grads] == [x.shape for x in maps]
    assert calls[2] == calls[16]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_the_plain_roi_align_sums_in_float32(dtype):
    """In 16 bits, a sum of ones stops growing at 256 or 2048."""
    x, levels = torch.ones(1, 64, 64, 1, dtype=dtype).requires_grad_(), torch.zeros(4096).long()
    whole = roi_align.roi_align([x], torch.tensor([[0.0, 0, 0, 64, 64]]), levels[:1], [1], (1, 1))
    corner = torch.tensor([0.0, 0, 0, 1, 1]).expand(4096, 5)
    roi_align.roi_align([x], corner, levels, [1], (1, 1)).sum().backward()
    assert (whole.item(), x.grad[0, 0, 0].item()) == (1, 4096)
