"""The start and the plan that a paper's config gets on a user's own data."""

import shutil
from types import SimpleNamespace

import pytest
import torch
from bundled_configs import bundled_config
from hypothesis import given
from hypothesis import strategies as st
from local_zoo import publish  # noqa: F401

import shiftvit_mm
from shiftvit_mm.checkpoint.format import Checkpoint, read_checkpoint
from shiftvit_mm.checkpoint.zoo import zoo_models
from shiftvit_mm.engine.resolve.fine_tuning import fit_plan, recipe_to_fit
from shiftvit_mm.engine.resolve.starting_point import StartingPoint, prefer_whole_model
from shiftvit_mm.engine.resolve.training import TrainFlags, resolve_training
from shiftvit_mm.models.build import build_model
from shiftvit_mm.tasks import task_of
from shiftvit_mm.utils.config_files import find_config, load_config
from shiftvit_mm.utils.user_settings import UserSettings, user_settings

COCO, ADE, IMAGENET = "mask_rcnn_swin_t_coco", "upernet_swin_t_ade20k", "swin_t_imagenet"
BACKBONE = StartingPoint("")
RANDOM = StartingPoint("", is_random=True)
WHOLE = StartingPoint("", Checkpoint(dict.fromkeys(["neck.a", "rpn_head.a", "roi_head.a"])))


def fitted(name, images, start=BACKBONE, options=None, **flags):
    cfg, settings = bundled_config(name, options), UserSettings(options or {}, options or {})
    plan = fit_plan(cfg, TrainFlags(settings=settings, **flags), images, start)
    return plan, cfg


def faster_layers(cfg):
    return set(cfg.optim_wrapper.paramwise_cfg.get("custom_keys", ()))


@given(st.sampled_from([COCO, ADE, IMAGENET]), st.integers(1, 20_000), st.booleans())
def test_a_small_folder_gets_a_bounded_plan(name, images, is_random):
    plan, _ = fitted(name, images, RANDOM if is_random else BACKBONE)
    warmup, decay = plan.schedulers
    assert 500 <= plan.steps <= 20_000
    assert 50 <= warmup["end"] == decay["begin"] <= 500
    assert decay["end"] == plan.steps
    assert 9 < plan.steps / plan.val_interval <= 10
    assert 2 <= plan.batch_size <= max(2, images)


def test_a_segmentor_s_batch_norm_sees_four_images():
    assert [fitted(name, 32)[0].batch_size for name in (COCO, ADE)] == [2, 4]


def test_the_plan_follows_the_data_and_the_start():
    plan, cfg = fitted(COCO, 120)
    assert (plan.steps, plan.batch_size, plan.lr) == (900, 4, 5e-5)
    assert faster_layers(cfg) == {".neck.", ".rpn_head.", ".roi_head."}
    plan, cfg = fitted(COCO, 120, WHOLE)
    assert (plan.steps, faster_layers(cfg)) == (600, {".fc_cls.", ".fc_reg.", ".conv_logits."})
    plan, cfg = fitted(COCO, 120, RANDOM)
    assert (plan.steps, faster_layers(cfg)) == (4500, set())
    assert faster_layers(fitted(IMAGENET, 120)[1]) == {".head.fc."}
    assert fitted(COCO, 160_000)[0].steps == 12 * 10_000


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (dict(iters=7), dict(steps=7, batch_size=4, lr=5e-5)),
        (dict(epochs=2), dict(steps=60, batch_size=4)),
        (dict(batch_size=16), dict(steps=500, batch_size=16, lr=1e-4)),
        (dict(auto_scale_lr=True), dict(batch_size=2, steps=1800)),
        ({"optim_wrapper.optimizer.lr": 0.003}, dict(lr=0.003, steps=900)),
        ({"auto_scale_lr.base_batch_size": 6}, dict(batch_size=6)),
        ({"train_dataloader.batch_size": 8}, dict(batch_size=8, micro_batch=8)),
        ({"train_dataloader.batch_size": 1}, dict(batch_size=4, micro_batch=1)),
        ({"train_cfg.val_interval": 2}, dict(val_interval=60)),
        ({"param_scheduler": []}, dict(schedulers=[], steps=900)),
    ],
)
def test_a_flag_or_a_key_overrides_its_part(given, expected):
    is_flag = next(iter(given)) in TrainFlags.__dataclass_fields__
    plan, cfg = fitted(COCO, 120, **given if is_flag else dict(options=given))
    assert {name: getattr(plan, name) for name in expected} == expected
    assert bool(faster_layers(cfg)) == ("optim_wrapper.optimizer.lr" not in given)


def test_a_config_with_its_own_length_keeps_its_plan():
    plan, cfg = fitted(COCO, 120, options={"train_cfg.max_epochs": 12})
    assert (plan.steps, plan.batch_size, plan.lr, faster_layers(cfg)) == (96, 16, 1e-4, set())


@pytest.mark.parametrize(
    ("name", "standard", "options", "is_fitted"),
    [
        (COCO, None, {}, True),
        (ADE, "VOC", {}, True),
        (COCO, "COCO", {}, False),
        (COCO, None, {"fit_to_data": False}, False),
        ("quick/mask_rcnn", None, {}, False),
    ],
)
def test_only_a_paper_s_config_on_own_data_is_fitted(name, standard, options, is_fitted):
    flags = TrainFlags(data="folder", settings=UserSettings(shipped=(find_config(name),)))
    data = SimpleNamespace(corpus=SimpleNamespace(standard=standard))
    assert bool(recipe_to_fit(bundled_config(name, options), flags, data)) == is_fitted


@pytest.mark.parametrize(
    ("key", "start"),
    [
        ("model.backbone.frozen_stages", "mask_rcnn_swin_t_3x_coco"),
        ("model.backbone.init_cfg.checkpoint", None),
        ("model.backbone.arch", None),
        ("load_from", None),
    ],
)
def test_a_user_s_own_start_wins(publish, key, start):  # noqa: F811
    publish("mask_rcnn_swin_t_3x_coco", {"w": torch.ones(1)})
    cfg = bundled_config(COCO)
    prefer_whole_model(cfg, zoo_models()[COCO], UserSettings(changed={key: None}), None)
    assert (cfg.load_from, cfg.model.backbone.init_cfg is None) == (start, bool(start))


def test_without_the_whole_model_the_backbone_serves(publish, capsys):  # noqa: F811
    publish(ADE, None)
    cfg = bundled_config(ADE)
    prefer_whole_model(cfg, zoo_models()[ADE], UserSettings(), None)
    assert cfg.to_dict() == bundled_config(ADE).to_dict()
    assert "404" in (said := capsys.readouterr().err)
    assert "starts from the backbone's weights" in said


def test_small_photos_are_not_enlarged_far(shapes, tmp_path):
    (tmp_path / "mine.py").write_text(f"_base_ = 'shiftvit_mm::{IMAGENET}.py'")
    cfg = load_config(tmp_path / "mine.py")
    settings, task = user_settings(tmp_path / "mine.py", cfg, None), task_of(cfg)
    for asked, size in ((None, 128), (96, 96)):
        flags = TrainFlags(
            data=shapes("classification"),
            work_dir=tmp_path / str(size),
            pretrained="none",
            image_size=asked,
            settings=settings,
        )
        with resolve_training(load_config(cfg), flags, task.data, task.training) as run:
            assert run.dataset[0]["inputs"].shape[1:] == (size, size)
            assert run.plan.steps == 500


@pytest.mark.parametrize("options", [{}, {"fit_to_data": False}])
def test_a_run_starts_from_the_public_model_and_resumes_with_its_plan(
    publish,  # noqa: F811
    shapes,
    tmp_path,
    capsys,
    options,
):
    config = "quick/classifier"  # In the place of a paper's.
    public = build_model(bundled_config(config)).state_dict()
    publish(IMAGENET, public, config=find_config(config))
    data = shutil.copytree(shapes("classification"), tmp_path / "data")
    folders = sorted(data.glob("*/*"))
    for folder in (folder for folder in folders if folder.name == folders[0].name):
        folder.rename(folder.with_name("goldfish"))
    run = dict(data=data, work_dir=tmp_path / "run", amp=False)
    shiftvit_mm.train(config, iters=12, cfg_options=options, **run)
    said = capsys.readouterr().err
    assert "Expected time: about" in said
    for line in (f"Starting from {IMAGENET}.", "keep their weights: goldfish."):
        assert (line in said) == (not options)

    began = read_checkpoint(tmp_path / "run/last.pth").meta["config"]
    next(data.glob("train/goldfish/*")).unlink()
    cfg = bundled_config(config)
    flags = TrainFlags(resume=True, settings=user_settings(config, cfg, None), **run)
    with resolve_training(cfg, flags, task_of(cfg).data, task_of(cfg).training) as resumed:
        for part in ("train_cfg", "param_scheduler", "optim_wrapper", "auto_scale_lr", "load_from"):
            assert resumed.meta["config"][part] == began[part]
