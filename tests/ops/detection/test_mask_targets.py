import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mask_checks import Bitmaps, assert_halves_stay_halves, assert_random_targets_agree
from probes import OperatorCounter

from shiftvit_mm.ops.detection.mask_targets import MaskRuns, mask_targets, pack_masks

SIDES, BINS = st.integers(1, 70), st.integers(1, 9)
SQUARE = Bitmaps(masks=np.pad(np.ones((1, 5, 5), np.uint8), [(0, 0), (2, 2), (2, 2)]))


@given(st.integers(0, 999), st.tuples(SIDES, SIDES), st.tuples(BINS, BINS))
def test_targets_equal_roi_align_on_the_padded_bitmaps(seed, canvas, size):
    assert_random_targets_agree(seed, canvas, size, count=24)


def test_exact_halves_stay_on_their_side_of_the_threshold():
    assert_halves_stay_halves()


@pytest.mark.parametrize("count", [0, 3])
def test_a_batch_without_objects_gives_zeros(count):
    runs = pack_masks([Bitmaps(masks=np.zeros((0, 9, 9)))] * 2, 0)
    boxes = torch.tensor([0.0, 0, 9, 9]).expand(count, 4)
    targets = mask_targets(runs, torch.full((count,), -1), boxes, (9, 9), 4)
    assert torch.equal(targets, torch.zeros(count, 4, 4))


def test_a_padding_row_gives_zeros_whatever_its_box():
    boxes = torch.tensor([[torch.nan] * 4, [-torch.inf, 0, torch.inf, 9]])
    assert not mask_targets(pack_masks([SQUARE], 1), torch.tensor([-1, -1]), boxes, (9, 9), 4).any()


def test_autocast_changes_nothing():
    arguments = pack_masks([SQUARE], 1), torch.tensor([0]), torch.tensor([[0.3, 1.1, 8.2, 7.7]])
    expected = mask_targets(*arguments, (9, 9), 7)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(mask_targets(*arguments, (9, 9), 7), expected)


def test_more_objects_than_slots_are_refused():
    with pytest.raises(ValueError, match="1 masks, but there are 0 slots"):
        pack_masks([SQUARE], 0)


def test_it_is_one_operator_on_meta():
    runs = MaskRuns(*(tensor.to("meta") for tensor in pack_masks([SQUARE] * 4, 2)))
    objects, boxes = torch.zeros(5, device="meta").long(), torch.zeros(5, 4, device="meta")
    with OperatorCounter() as counter:
        targets = mask_targets(runs, objects, boxes, (9, 9), (3, 4))
    assert (targets.shape, targets.dtype, targets.is_meta) == ((5, 3, 4), torch.float32, True)
    assert counter.counts == {"mask_targets": 1}
