import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.datasets.transforms import LoadAnnotations
from pycocotools import mask as coco_mask

from shiftvit_mm.data.object_masks import LoadObjects
from shiftvit_mm.errors import UserError
from shiftvit_mm.ops.detection.mask_targets import mask_targets, pack_masks

SIDES = st.integers(1, 90)
POLYGON = st.lists(st.tuples(st.floats(-9, 99), st.floats(-9, 99)), min_size=3, max_size=6)
OUTLINE = st.lists(POLYGON.map(lambda points: np.ravel(points).tolist()), max_size=2)
STEP = st.one_of(
    st.tuples(st.just("flip"), st.sampled_from(["horizontal", "vertical", "diagonal"])),
    st.tuples(st.just("resize"), st.tuples(SIDES, SIDES)),
    st.tuples(st.just("rescale"), st.floats(0.6, 2.5)),
    st.tuples(st.just("crop"), st.tuples(*[st.floats(-0.2, 0.99)] * 2, *[st.floats(0, 1.2)] * 2)),
    st.tuples(st.just("pad"), st.tuples(st.integers(0, 9), st.integers(0, 9))),
    st.tuples(st.just("__getitem__"), st.sampled_from([slice(1, None), slice(None, None, -1)])),
    st.tuples(st.just("cat"), st.none()),
)


def apply(masks, name, argument):
    if name == "crop":
        argument = np.multiply(argument, [masks.width, masks.height] * 2).astype(int)
    elif name == "pad":
        argument = masks.height + argument[0], masks.width + argument[1]
    elif name == "cat":
        argument = [masks, masks.flip()]
    return getattr(masks, name)(argument)


def noise(seed, size, density):
    mask = coco_mask.encode(np.asfortranarray(np.random.default_rng(seed).random(size) < density))
    return mask | dict(counts=mask["counts"].decode())


def load(loader, outlines, size):
    instances = [dict(mask=outline, ignore_flag=0) for outline in outlines]
    step = loader(with_mask=True, with_bbox=False, with_label=False)
    return step(dict(instances=instances, ori_shape=size))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@settings(max_examples=100)
@given(
    st.lists(OUTLINE | st.sampled_from([0.0, 0.5, 0.99, 1.0]), max_size=3),
    st.tuples(SIDES, SIDES),
    st.lists(STEP, max_size=4),
)
def test_masks_equal_mmdet_s_after_any_steps_and_need_no_bitmap(outlines, size, steps):
    outlines = [noise(0, size, each) if isinstance(each, float) else each for each in outlines]
    ours, stock = (load(loader, outlines, size) for loader in (LoadObjects, LoadAnnotations))
    np.testing.assert_array_equal(ours["gt_ignore_flags"], stock["gt_ignore_flags"])
    ours, stock = ours["gt_masks"], stock["gt_masks"]
    for step in steps:
        ours, stock = apply(ours, *step), apply(stock, *step)
    assert (len(ours), ours.height, ours.width) == (len(stock), stock.height, stock.width)
    np.testing.assert_array_equal(ours.areas, stock.areas, strict=True)
    assert torch.equal(ours.get_bboxes("hbox").tensor, stock.get_bboxes("hbox").tensor)
    assert repr(ours) == repr(stock).replace("Bitmap", "Encoded")
    assert "masks" not in vars(ours)
    np.testing.assert_array_equal(ours.masks, stock.masks, strict=True)


@pytest.mark.parametrize(
    "use",
    [
        lambda masks: masks[1],
        lambda masks: masks[np.array([True, False])],
        lambda masks: masks[torch.tensor([1, 1, 0])],
        lambda masks: masks[torch.tensor([1])],
        lambda masks: masks[[]],
        lambda masks: masks[:, ::-1],
        lambda masks: masks.pad((12, 14), 255),
        lambda masks: masks.resize((17, 9), "bilinear"),
        lambda masks: masks.rotate((10, 12), 30),
        lambda masks: masks.cat([masks, masks.translate((10, 12), 2)]),
    ],
)
def test_any_index_and_any_other_transform_act_as_on_bitmaps(use):
    outlines = [noise(seed, (10, 12), 0.5) for seed in range(2)]
    ours, stock = (
        load(cls, outlines, (10, 12))["gt_masks"] for cls in (LoadObjects, LoadAnnotations)
    )
    np.testing.assert_array_equal(use(ours).masks, use(stock).masks)


def test_a_mask_of_another_size_is_refused():
    with pytest.raises(UserError, match="another size than the image, which is 9x8"):
        load(LoadObjects, [noise(0, (9, 8), 0.5)], (8, 9))


def test_pixels_edited_in_place_survive_later_steps():
    masks = load(LoadObjects, [[[0, 0, 9, 0, 9, 9]]], (10, 10))["gt_masks"]
    masks.masks[:] = 0
    assert not masks.flip().masks.any()
    assert not masks.rescale(2).masks.any()
    for later in (masks[0], masks.pad((12, 12)), masks.crop(np.array([0, 0, 9, 9]))):
        assert not later.cat([later, later]).masks.any()
    assert not masks.cat([masks]).masks.any()
    assert not masks.areas.any()
    assert not masks.get_bboxes("hbox").tensor.any()
    assert not len(pack_masks([masks], 1).edges)


def test_many_masks_on_a_large_photo_reach_the_batch_without_a_bitmap():
    tracemalloc.start()
    masks = load(LoadObjects, [[[0, 0, 900, 0, 900, 900]]] * 40, (4000, 8000))["gt_masks"]
    masks = pickle.loads(pickle.dumps(masks.flip().rescale(2.0)[np.arange(40)]))
    runs = pack_masks([masks], 40)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4000 * 8000 / 2
    inside = torch.tensor([[14_210.0, 10, 14_300, 100]])
    assert mask_targets(runs, torch.tensor([39]), inside, (8000, 16_000), 4).min() > 0.999
