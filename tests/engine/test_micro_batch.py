"""How many images a process holds, with a GPU's memory simulated on the CPU."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine import Config
from mmengine.registry import DATASETS

import shiftvit_mm
from shiftvit_mm.checkpoint.format import read_checkpoint
from shiftvit_mm.data import prepare_data
from shiftvit_mm.engine.loops.loader import TrainLoader
from shiftvit_mm.engine.loops.sampler import StepSampler
from shiftvit_mm.engine.resolve import memory, workers
from shiftvit_mm.engine.resolve.plan import Plan, make_plan
from shiftvit_mm.models import ShiftViT
from shiftvit_mm.models.build import library_scope
from shiftvit_mm.tasks import DETECTION
from shiftvit_mm.utils.config_files import load_config
from shiftvit_mm.utils.user_settings import UserSettings, user_settings

CPU, BYTES_PER_PIXEL = torch.device("cpu"), 10**6
SGD = {
    "optim_wrapper.optimizer": dict(_delete_=True, type="SGD", lr=0.0, momentum=0.9),
    "optim_wrapper.paramwise_cfg": None,
    "train_dataloader.dataset.pipeline": [
        dict(type="LoadImageFromFile"),
        dict(type="Resize", scale=(32, 32)),
        dict(type="PackInputs"),
    ],
}


@pytest.fixture
def card(monkeypatch):
    """`card(pixels)` has room for that many, and returns the shapes that the model saw."""
    seen, forward = [], ShiftViT.forward

    def install(pixels):
        def counted(self, images):
            seen.append(images.shape)
            if self.training and images[:, 0].numel() > 1.5 * pixels:
                raise torch.OutOfMemoryError
            return forward(self, images)

        def peak(device):
            return BYTES_PER_PIXEL * seen[-1].numel() // 3 if seen else 0

        monkeypatch.setattr(ShiftViT, "forward", counted)
        monkeypatch.setattr(memory, "peak_memory", peak)
        monkeypatch.setattr(memory, "free_memory", lambda _: 1.3 * BYTES_PER_PIXEL * pixels)
        return seen

    return install


@pytest.fixture
def train(shapes, tmp_path):
    def run(name, config="quick/classifier", options=None, **flags):
        flags = dict(data=shapes("classification"), iters=1, batch_size=12, amp=False) | flags
        options = SGD | (options or {})
        folder = shiftvit_mm.train(config, work_dir=tmp_path / name, cfg_options=options, **flags)
        return read_checkpoint(folder.work_dir / "last.pth")

    return run


def held(checkpoint):
    return checkpoint.meta["config"]["train_dataloader"]["batch_size"]


def gradient(checkpoint):
    moments = checkpoint.extras["training"]["optimizer"]["moments"]
    return {name: state["momentum_buffer"] for name, state in moments.items()}


def test_a_card_holds_what_fits_and_gives_the_recipes_gradient(card, train, capsys):
    runs = {}
    for room, expected in (100, 12), (5, 4), (0.9, 1):
        card(room * 32 * 32)
        runs[room] = train(str(room))
        assert held(runs[room]) == expected
        assert (
            f"Device: cpu, with fused CPU blocks, holding {expected} i" in capsys.readouterr().err
        )
    for room in 5, 0.9:
        torch.testing.assert_close(gradient(runs[room]), gradient(runs[100]))


def test_a_resumed_run_holds_what_it_did(card, train):
    card(3 * 32 * 32)
    train("run")
    card(10**9)
    assert held(train("run", iters=2, resume=True)) == 3


def test_a_size_that_the_user_sets_wins(card, train, tmp_path):
    card(10**9)
    assert held(train("option", options={"train_dataloader.batch_size": 2})) == 2
    # The recipe's own number counts too, when the user's file states it.
    (tmp_path / "base.py").write_text(
        "_base_ = 'shiftvit_mm::upernet_shift_t_ade20k.py'\n"
        "train_dataloader = dict(\n    batch_size=2,\n)\n"
    )
    (tmp_path / "child.py").write_text("_base_ = 'base.py'")
    (tmp_path / "other.py").write_text(
        "_base_ = 'shiftvit_mm::upernet_shift_t_ade20k.py'\n"
        "train_dataloader = dict(num_workers=1)  # not batch_size\n"
        "val_dataloader = dict(batch_size=4)"
    )
    edited = load_config(tmp_path / "other.py")
    edited.train_dataloader.batch_size = 4
    for source, is_set in (
        (tmp_path / "child.py", True),
        (tmp_path / "other.py", False),
        (edited, True),
    ):
        settings = user_settings(source, load_config(source), None)
        assert settings.sets("train_dataloader.batch_size") == is_set


def coco_recipe(folder):
    """The COCO recipe's pipeline at an eighth of its size, under the demo's detector."""
    cfg = load_config("quick/mask_rcnn_shapes")
    scales = [(side, 166) for side in (60, 80, 100)]
    resize = dict(type="RandomChoiceResize", scales=scales, keep_ratio=True)
    crop = dict(type="RandomCrop", crop_type="absolute_range", crop_size=(48, 75))
    crop["allow_negative_crop"] = True
    steps = cfg.train_dataloader.dataset.pipeline
    steps[2] = dict(type="RandomChoice", transforms=[[resize], [crop, resize]])
    data = prepare_data(cfg, DETECTION.data, folder, training=True)
    return cfg, DATASETS.build(data.bind(cfg.train_dataloader.dataset))


def test_the_trial_batch_is_as_large_as_any_that_training_meets(card, shapes):
    with library_scope(load_config("quick/mask_rcnn_shapes")):
        cfg, dataset = coco_recipe(shapes("detection"))
        seen = card(10**9)
        assert memory.largest_micro_batch(cfg, dataset, [4, 2, 1], CPU, None) == 4
    met = [dataset[index % 12]["inputs"].shape for index in range(200)]
    assert seen[0][2:].numel() >= max(shape[1:].numel() for shape in met)


def test_images_held_together_share_their_size_but_not_their_flip(shapes):
    with library_scope(load_config("quick/mask_rcnn_shapes")):
        cfg, dataset = coco_recipe(shapes("detection"))
    plan = make_plan(cfg, len(dataset), 1, iters=90)
    loader = TrainLoader(dataset, dict(cfg.train_dataloader, num_workers=0), plan, 0, CPU, True)
    batches = [batch for _, batch in loader.stream(0)]

    assert all(len({image.shape for image in batch["inputs"]}) == 1 for batch in batches)
    sides = Counter(min(batch["inputs"][0].shape[1:]) for batch in batches)
    assert sides.keys() == {60, 80, 100}
    assert min(sides.values()) >= 20
    assert sum(len({s.flip for s in batch["data_samples"]}) == 2 for batch in batches) > 60


@given(steps=st.integers(8, 30), micro_batch=st.sampled_from([2, 4, 16]), seed=st.integers(0, 99))
def test_an_epoch_shows_each_image_once_beside_others_of_its_shape(steps, micro_batch, seed):
    ratios = np.random.default_rng(seed).choice([0.56, 0.75, 1.0, 1.33, 1.5, 1.78], 16 * steps)
    plan = Plan(16, micro_batch, 1, 2 * steps, steps, 1, 1, 1, 1, 0.1, [])
    drawn = list(StepSampler(len(ratios), plan, seed, aspect_ratios=ratios, by_size=True))
    epochs = [
        [tuple(d.indices) for d in part]
        for part in (drawn[: len(drawn) // 2], drawn[len(drawn) // 2 :])
    ]

    for epoch in epochs:
        assert sorted(sum(epoch, ())) == list(range(len(ratios)))
        assert sum(len(set(ratios[list(indices)])) > 1 for indices in epoch) <= 5
    assert set(epochs[0]) != set(epochs[1])


@pytest.mark.parametrize(
    ("cores", "batch_size", "settings", "expected"),
    [
        (16, 2, UserSettings(), 4),
        (16, 16, UserSettings(), 8),
        (16, 1024, UserSettings(), 15),
        (3, 16, UserSettings(), 2),
        (16, 16, UserSettings(changed={"train_dataloader.num_workers": 4}), 4),
        (2, 16, UserSettings({"train_dataloader.num_workers": 4}), 4),
    ],
)
def test_a_gpus_workers_follow_the_cores_and_the_batch(
    cores, batch_size, settings, expected, monkeypatch
):
    monkeypatch.setattr(workers, "usable_cores", lambda: cores)
    cfg = Config(dict(train_dataloader=dict(batch_size=batch_size, num_workers=4)))
    workers.fit_workers(cfg, "train_dataloader", torch.device("cuda"), settings)
    assert cfg.train_dataloader.num_workers == expected
