from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmengine import Config

import shiftvit_mm
from shiftvit_mm.apis.export import export
from shiftvit_mm.data.choices import Choices
from shiftvit_mm.data.image_size import image_size_of, set_image_size
from shiftvit_mm.errors import UserError
from shiftvit_mm.utils.config import steps_named
from shiftvit_mm.utils.config_files import load_config


def resized(name, size):
    library, _, path = name.rpartition("::")
    if library:
        name = Path(find_spec(library).origin).parent / ".mim/configs" / path
    cfg = load_config(name)
    set_image_size(cfg, size)
    once = deepcopy(cfg.to_dict())
    set_image_size(cfg, size)
    assert cfg.to_dict() == once
    assert image_size_of(cfg) == size
    return cfg


def values(key, step, node):
    return [entry[key] for entry in steps_named(step, node)]


def test_a_detectors_scales_and_crop_follow_its_test_size():
    cfg = resized("mask_rcnn_swin_t_coco", 533)
    final, before_crop, _ = values("scales", "RandomChoiceResize", cfg.train_dataloader)
    assert (final[0], final[-1], before_crop[0]) == ((320, 320), (533, 533), (266, 266))
    assert values("crop_size", "RandomCrop", cfg.train_dataloader) == [(192, 300)]
    assert values("scale", "Resize", [cfg.val_dataloader, cfg.test_dataloader]) == [(533, 533)] * 2


def test_a_segmentors_crop_padding_and_views_follow_its_test_size():
    cfg = resized("upernet_swin_t_ade20k", 340)
    assert values("scale", "RandomResize", cfg.train_dataloader) == [(340, 340)]
    assert values("crop_size", "RandomCrop", cfg.train_dataloader) == [(256, 256)]
    assert cfg.model.data_preprocessor.size == (256, 256)
    assert values("scale", "Resize", cfg.tta_pipeline)[::2] == [(170, 170), (340, 340), (510, 510)]


def test_a_classifier_gets_its_square_and_keeps_its_position_table():
    cfg = resized("attention_removal/deit_t_imagenet", 112)
    assert values("scale", "RandomResizedCrop", cfg.train_dataloader) == [112]
    assert values("scale", "ResizeEdge", cfg.test_dataloader) == [128]
    assert cfg.model == load_config("attention_removal/deit_t_imagenet").model


def test_stock_recipes_scale_in_every_part():
    cfg = resized("mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py", 300)
    assert values("img_scale", "CachedMosaic", cfg.train_dataloader) == [(288, 288)]
    assert values("size", "Pad", [cfg.test_dataloader, cfg.custom_hooks]) == [(320, 320)] * 2
    cfg = resized("mmseg::segformer/segformer_mit-b0_8xb1-160k_cityscapes-1024x1024.py", 683)
    assert (cfg.model.test_cfg.crop_size, cfg.model.test_cfg.stride) == ((512, 512), (384, 384))
    assert values("scale", "Resize", cfg.tta_pipeline)[2] == (683, 683)


def with_steps(*steps):
    return Config(dict(model={}, test_dataloader=dict(dataset=dict(pipeline=list(steps)))))


@given(st.tuples(*[st.integers(16, 3000)] * 2), st.booleans(), st.lists(st.integers(16, 4096)))
def test_the_last_size_holds_whatever_came_before(scale, keep_ratio, sizes):
    cfg = with_steps(dict(type="Resize", scale=scale, keep_ratio=keep_ratio))
    for size in sizes:
        set_image_size(cfg, size)
        assert max(cfg.test_dataloader.dataset.pipeline[0].scale) == size


def test_a_size_that_reaches_nothing_is_refused():
    with pytest.raises(UserError, match="no effect"):
        set_image_size(with_steps(dict(type="PackSegInputs")), 64)


@pytest.mark.parametrize("size", [0, 15, 4097, 64.0, "64", True])
def test_a_checkpoints_size_is_checked(size):
    with pytest.raises(UserError, match="from 16 to 4096"):
        Choices.from_dict(dict(image_size=size))


def test_the_size_travels_with_the_model(shapes, tmp_path):
    def shape(model):
        return model.prepare(np.zeros((50, 70, 3), np.uint8)).packed["inputs"].shape[1:]

    data, name = shapes("classification"), "quick/classifier"
    run = shiftvit_mm.train(name, data=data, work_dir=tmp_path / "run", iters=1, image_size=48)
    last, saved = run.work_dir / "last.pth", run.work_dir / "config.py"
    weights = export(last, tmp_path / "model.safetensors").path
    for source, config in (last, None), (last, name), (last, saved), (weights, None):
        assert shape(shiftvit_mm.load(source, config=config)) == (48, 48)
    assert shape(shiftvit_mm.load(weights, image_size=40)) == (40, 40)
