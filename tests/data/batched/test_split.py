"""What moves to the device, and that all else is left to the library's steps, in order."""

import pickle

import numpy as np
import pytest
import torch
from batched_pairs import Pair, Photos, photos
from mmcv.transforms import Compose, RandomFlip
from mmengine import Config
from mmengine.dataset import ConcatDataset, RepeatDataset
from mmpretrain.datasets.transforms import PackInputs
from mmpretrain.models import ClsDataPreprocessor

from shiftvit_mm.data.batched import augment_on_device
from shiftvit_mm.data.batched.pending import MOST_SHRINKING
from shiftvit_mm.data.images import UnreadableImageError
from shiftvit_mm.engine.loops.sampler import MicroBatch
from shiftvit_mm.errors import UserError

IMAGES = photos(*[(40, 48)] * 4)
FLIP = dict(type="RandomFlip", prob=0.5)
CROP = dict(type="RandomResizedCrop", scale=24)
ERASE = dict(type="RandomErasing")
BLUR = dict(
    type="RandAugment",
    policies=[dict(type="GaussianBlur", radius=2)],
    num_policies=1,
    magnitude_level=9,
)


class OwnFlip(RandomFlip):
    def transform(self, results):
        return results | dict(img=results["img"] // 2)


def sometimes_float(results):
    return results | dict(img=results["img"] / 2) if np.random.rand() < 0.2 else results


def is_packed(pair, seed=0):
    return "labels" in pair.load(pair.ours, seed)


@pytest.mark.parametrize(
    ("steps", "moved"),
    [
        ([FLIP, CROP, ERASE], ["RandomResizedCrop", "RandomErasing"]),
        ([dict(type="Resize", scale=30), CROP], ["RandomResizedCrop"]),
        ([CROP, ERASE, FLIP], ["RandomFlip"]),
        ([CROP, BLUR, ERASE], ["RandomErasing"]),
        ([dict(CROP, interpolation="lanczos"), FLIP], ["RandomFlip"]),
        ([dict(type="Resize", scale_factor=0.5), FLIP], ["RandomFlip"]),
        ([dict(type="RandomCrop", crop_size=40, padding=4, pad_val=9), FLIP], ["RandomFlip"]),
        ([CROP, OwnFlip(prob=0.5)], []),
    ],
)
def test_the_longest_known_tail_moves(steps, moved):
    pair = Pair("mmpretrain", steps, IMAGES)
    assert pair.ours[0].moved_steps() == moved
    assert is_packed(pair)
    assert pair.differences(range(3)).max() <= 1


def test_a_batch_with_an_unusual_image_is_the_librarys():
    pair = Pair("mmpretrain", [sometimes_float, FLIP], IMAGES)
    assert {is_packed(pair, seed) for seed in range(8)} == {True, False}
    assert pair.differences(range(8)).max() == 0


@pytest.mark.parametrize(
    ("library", "change"),
    [
        ("mmseg", lambda r: dict(img=np.dstack([r["img"]] * 2))),
        ("mmseg", lambda r: dict(img=r["img"].astype(np.int16) * 99)),
        ("mmseg", lambda r: dict(gt_seg_map=r["gt_seg_map"].astype(np.int16) * 9)),
        ("mmseg", lambda r: dict(gt_edge_map=r["gt_seg_map"])),
        ("mmpretrain", lambda r: dict(img=r["img"][..., 0])),
        ("mmpretrain", lambda r: dict(img=r["img"][r["gt_label"] :])),
        ("mmpretrain", lambda r: dict(gt_label=[1, 2])),
        ("mmpretrain", lambda r: dict(gt_score=[0.5] * 5)),
    ],
)
def test_other_kinds_of_images_and_labels_stay_in_the_workers(library, change):
    pair = Pair(library, [lambda results: results | change(results), FLIP], IMAGES)
    assert not is_packed(pair)
    assert pair.differences(range(2)).max() == 0


def test_a_dataset_that_edits_its_samples_keeps_the_librarys(monkeypatch):
    monkeypatch.setattr(
        Photos, "prepare_data", lambda self, i: self.pipeline(self.get_data_info(i))
    )
    assert not is_packed(Pair("mmpretrain", [FLIP], IMAGES))


def test_an_own_collate_function_gets_the_librarys_samples(monkeypatch):
    monkeypatch.setattr("mmengine.FUNCTIONS.get", lambda name: lambda samples: samples[0])
    pair = Pair("mmpretrain", [FLIP], IMAGES, dict(collate_fn=dict(type="first")))
    assert pair.load(pair.ours, 0)["inputs"].shape == (3, 40, 48)


@pytest.mark.parametrize("wrap", [lambda d: RepeatDataset(d, 3), lambda d: ConcatDataset([d] * 3)])
def test_the_steps_of_wrapped_datasets_move(wrap):
    pair = Pair("mmpretrain", [CROP], IMAGES, wrap=wrap)
    assert is_packed(pair)
    stock, ours = pair.outputs(0, [0, 5, 11])
    assert (ours["inputs"] - stock["inputs"]).abs().max() <= 1


def test_hooks_see_the_configs_pipeline_and_may_edit_or_replace_it():
    pair = Pair("mmpretrain", [CROP], IMAGES)
    pair.load(pair.ours, 0)
    pair.dataset.pipeline.transforms[0].scale = (20, 28)
    assert pair.load(pair.ours, 0)["inputs"].render().shape == (4, 3, 20, 28)
    pair.dataset.pipeline = Compose([RandomFlip(prob=1.0), PackInputs()])
    assert pair.load(pair.ours, 0)["inputs"].render().shape == (4, 3, 40, 48)


def test_one_huge_photo_costs_the_batch_no_room():
    pair = Pair("mmpretrain", [CROP], [*IMAGES, *photos((1500, 2000))])
    batch = pair.load(pair.ours, 0)["inputs"]
    assert len(batch.pixels) <= 5 * 3 * (24 * MOST_SHRINKING) ** 2
    assert max(extent.length for extent in batch.layout.extents) <= 64
    assert pair.differences([0]).max() <= 1


def test_a_spawned_worker_can_get_the_loader_and_send_its_batch():
    warp = dict(BLUR, policies=[dict(type="Rotate", angle=9.0, prob=1.0)])
    pair = Pair("mmpretrain", [CROP, warp], IMAGES)
    sent = pickle.dumps(pair.load(pickle.loads(pickle.dumps(pair.ours)), 0))
    expected = pair.load(pair.ours, 0)["inputs"].render()
    assert torch.equal(pickle.loads(sent)["inputs"].render(), expected)


@pytest.mark.parametrize(
    ("setting", "device", "moves"),
    [(None, "cuda", True), (None, "cpu", False), (True, "cpu", True), (False, "cuda", False)],
)
def test_only_a_gpu_takes_the_steps_unless_the_config_says(setting, device, moves):
    model = torch.nn.ModuleDict(dict(data_preprocessor=ClsDataPreprocessor(num_classes=2)))
    cfg = Config({} if setting is None else dict(augment_on_device=setting))
    augment_on_device(model, cfg, torch.device(device))
    assert hasattr(model.data_preprocessor, "packer") == moves
    with pytest.raises(UserError, match="True or False"):
        augment_on_device(model, Config(dict(augment_on_device="no")), torch.device(device))


def test_another_image_stands_in_for_an_unreadable_one():
    def read(results):
        if results["gt_label"] == 1:
            raise UnreadableImageError("1.jpg", "is damaged.")
        return results

    micro_batch, batch = Pair("mmpretrain", [read, CROP], IMAGES).ours[0][MicroBatch([0, 1], 0, 0)]
    assert batch["labels"].tolist() == [[0], [2]]
    assert micro_batch.unreadable == ("1.jpg is damaged.",)
