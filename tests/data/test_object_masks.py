import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmdet.datasets.transforms import LoadAnnotations

from shiftvit_mm.data.object_masks import LoadObjects

SIDES = st.integers(1, 90)
POLYGON = st.lists(st.tuples(st.floats(-9, 99), st.floats(-9, 99)), min_size=3, max_size=6)
OUTLINE = st.lists(POLYGON.map(lambda points: np.ravel(points).tolist()), max_size=2)
STEP = st.one_of(
    st.tuples(st.just("flip"), st.sampled_from(["horizontal", "vertical", "diagonal"])),
    st.tuples(st.just("resize"), st.tuples(SIDES, SIDES)),
    st.tuples(st.just("rescale"), st.floats(0.6, 2.5)),
    st.tuples(st.just("crop"), st.just(np.array([0, 0, 20, 30]))),
)


def load(loader, outlines, size):
    instances = [dict(mask=outline, ignore_flag=0) for outline in outlines]
    step = loader(with_mask=True, with_bbox=False, with_label=False)
    return step(dict(instances=instances, ori_shape=size))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@given(st.lists(OUTLINE, max_size=3), st.tuples(SIDES, SIDES), st.lists(STEP, max_size=3))
def test_masks_equal_mmdet_s_after_any_steps(outlines, size, steps):
    ours, stock = (load(loader, outlines, size) for loader in (LoadObjects, LoadAnnotations))
    np.testing.assert_array_equal(ours["gt_ignore_flags"], stock["gt_ignore_flags"])
    ours, stock = ours["gt_masks"], stock["gt_masks"]
    for name, argument in steps:
        ours, stock = (getattr(masks, name)(argument) for masks in (ours, stock))
    assert (len(ours), ours.height, ours.width) == (len(stock), stock.height, stock.width)
    np.testing.assert_array_equal(ours.masks, stock.masks)


def test_pixels_edited_in_place_survive_later_steps():
    masks = load(LoadObjects, [[[0, 0, 9, 0, 9, 9]]], (10, 10))["gt_masks"]
    masks.masks[:] = 0
    assert not masks.flip().masks.any()
    assert not masks.rescale(2).masks.any()


def test_many_masks_on_a_large_photo_are_never_held_at_full_size():
    tracemalloc.start()
    masks = load(LoadObjects, [[[0, 0, 900, 0, 900, 900]]] * 40, (1000, 2000))["gt_masks"]
    assert masks.flip().rescale(0.1).masks.shape == (40, 100, 200)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5 * 1000 * 2000
