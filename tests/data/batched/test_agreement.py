"""From one seed, the batched transforms draw what the library's do and give the same images.

`Pair.differences` asserts that the random numbers used, the labels and the metainfo are equal.
The bounds are in 8-bit levels.
"""

import numpy as np
import pytest
import torch
from batched_pairs import Pair, photos
from hypothesis import given
from hypothesis import strategies as st
from mmpretrain.datasets.transforms.auto_augment import RANDAUG_POLICIES

MIXED = photos((60, 90), (97, 41), (64, 64), (23, 30), (120, 131))
ALIKE = photos(*[(56, 72)] * 6)
FLIP = dict(type="RandomFlip", prob=0.75, direction=["horizontal", "vertical", "diagonal"])
CROP = dict(type="RandomCrop", crop_size=(48, 56), cat_max_ratio=0.75)
RESIZE = dict(type="RandomResize", scale=(256, 64), ratio_range=(0.5, 2.0), keep_ratio=True)
NORMALIZE = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375])


def differences(library, steps, images, seeds=4, **preprocessing):
    pair = Pair(library, steps, images, **preprocessing)
    assert pair.ours[0].moved_steps() == [step["type"] for step in steps]
    assert "labels" in pair.load(pair.ours, 0)
    return pair.differences(range(seeds))


def rand_augment(policies, count=1, **hparams):
    levels = dict(num_policies=count, magnitude_level=9, magnitude_std=0.5)
    return dict(type="RandAugment", policies=policies, hparams=hparams, **levels)


def test_cropping_flipping_normalizing_and_padding_are_exact():
    options = dict(NORMALIZE, bgr_to_rgb=True, size=(48, 56), size_divisor=None, pad_val=-3)
    assert differences("mmseg", [CROP, FLIP], MIXED, seeds=20, **options).max() == 0
    assert differences("mmseg", [FLIP], MIXED, size_divisor=32, seg_pad_val=7).max() == 0
    shift = dict(type="RandomCrop", crop_size=(50, 60), padding=9, padding_mode="reflect")
    assert differences("mmpretrain", [shift, FLIP], ALIKE, to_rgb=True, **NORMALIZE).max() == 0


@pytest.mark.parametrize(
    "resize",
    [
        RESIZE,
        dict(type="Resize", scale=(70, 50), interpolation="bicubic"),
        dict(type="RandomChoiceResize", scales=[(40, 40), (200, 90)], keep_ratio=True),
    ],
)
def test_a_segmentors_resizing_is_within_one_level_and_its_labels_are_exact(resize):
    swap = dict(FLIP, swap_seg_labels=[(0, 50)])
    assert differences("mmseg", [resize, CROP, swap], MIXED).max() <= 1


def test_label_maps_are_never_blended():
    _, ours = Pair("mmseg", [RESIZE, CROP, FLIP], MIXED).outputs(0)
    labels = torch.stack([sample.gt_sem_seg.data for sample in ours["data_samples"]])
    assert labels.unique().tolist() == [0, 50, 100, 255]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("backend", ["cv2", "pillow"])
def test_resized_crops_agree_in_the_precision_of_a_gpu_too(backend, interpolation, dtype):
    crop = dict(
        type="RandomResizedCrop", scale=(40, 48), backend=backend, interpolation=interpolation
    )
    pair = Pair("mmpretrain", [crop], MIXED)
    for seed in range(4):
        stock = torch.stack(pair.load(pair.stock, seed)["inputs"])
        found = (pair.load(pair.ours, seed)["inputs"].render(dtype).float() - stock).abs()
        # Between its two passes, whose order it chooses, Pillow rounds and clips any overshoot.
        limit = dict(bilinear=2, bicubic=8)[interpolation] if backend == "pillow" else 1
        assert found.max() <= limit
        assert (found > 1).float().mean() < 0.002


@given(
    sizes=st.lists(st.tuples(st.integers(1, 70), st.integers(1, 70)), min_size=1, max_size=3),
    scale=st.tuples(st.integers(2, 70), st.integers(2, 70)),
    crop=st.tuples(st.integers(2, 70), st.integers(2, 70)),
    backend=st.sampled_from(["cv2", "pillow"]),
)
def test_noise_of_any_size_is_resized_and_cropped_as_by_the_library(sizes, scale, crop, backend):
    images = [np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8) for size in sizes]
    steps = [dict(type="Resize", scale=scale, backend=backend), dict(CROP, crop_size=crop), FLIP]
    assert differences("mmseg", steps, images, seeds=1).max() <= 1


def test_photometric_distortion_agrees():
    # OpenCV rounds the last pixels of a row in another way, so these rows leave none over.
    images = photos((40, 128), (30, 256), (50, 128))
    found = differences("mmseg", [dict(type="PhotoMetricDistortion")], images, seeds=20)
    assert found.max() <= 10  # One step of hue, at the most contrast.
    assert found.mean() < 0.02


@pytest.mark.parametrize("policy", RANDAUG_POLICIES["timm_increasing"], ids=lambda p: p["type"])
def test_each_policy_of_rand_augment_is_within_one_level(policy):
    step = rand_augment([policy], pad_val=[104, 116, 124], interpolation="bicubic")
    dull = [ALIKE[0] // 3 + 40, np.full_like(ALIKE[0], 9)]
    found = differences("mmpretrain", [step], [*ALIKE, *dull])
    assert found.max() <= 1
    assert found[: ALIKE[0].size * len(ALIKE)].mean() < 0.05


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_the_other_warps_and_fixed_magnitudes_agree(interpolation):
    policies = [
        dict(type="Rotate", angle=21.0, center=(10.0, 30.0), scale=1.2),
        dict(type="Shear", magnitude=0.1234),
        dict(type="Translate", magnitude=0.3, direction="vertical"),
    ]
    step = rand_augment(policies, interpolation=interpolation, pad_val=90)
    found = differences("mmpretrain", [step], ALIKE, seeds=8)
    assert (found > 1).float().mean() < 1e-4  # A place halfway between two pixels.


def test_policies_apply_in_the_order_that_each_image_drew():
    policies = [
        dict(type="Solarize", thr=100),
        dict(type="Equalize"),
        dict(type="Translate", magnitude=0.25),
    ]
    assert differences("mmpretrain", [rand_augment(policies, 3)], ALIKE, seeds=8).max() == 0


def test_erasing_covers_the_same_patch():
    step = dict(type="RandomErasing", fill_color=(1.9, 20, 200))
    assert differences("mmpretrain", [step], ALIKE).max() == 0


@pytest.mark.parametrize("deviation", [None, (10, 57, 80)])
def test_erasing_has_the_same_noise(deviation):
    noise = dict(mode="rand", fill_color=(50, 116, 200), fill_std=deviation)
    step = dict(type="RandomErasing", erase_prob=1.0, min_area_ratio=0.4, **noise)
    pair = Pair("mmpretrain", [step], [np.ones((400, 400, 3), np.uint8)])
    stock, ours = (output["inputs"][0].flatten(1) for output in pair.outputs(0))
    is_erased = (stock != 1).any(0)
    assert torch.equal((ours != 1).any(0), is_erased)
    shares = torch.linspace(0, 1, 21)[1:-1]
    quantiles = (each[:, is_erased].quantile(shares, dim=1) for each in (ours, stock))
    torch.testing.assert_close(*quantiles, rtol=0, atol=2)


@pytest.mark.parametrize("third", [dict(type="ResizeMix", alpha=1.0), None])
def test_mixup_and_cutmix_agree(third):
    augments = [dict(type="Mixup", alpha=0.8), dict(type="CutMix", alpha=1.0)]
    mixing = (
        dict(augments=[*augments, third]) if third else dict(augments=augments, probs=[0.4] * 2)
    )
    found = differences("mmpretrain", [], ALIKE, seeds=16, batch_augments=mixing)
    assert found.max() < 1e-4
