"""Checkpoints of the libraries' own models, and the list derived from them."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
import torch
from inference import untrained
from mmengine import Config

import shiftvit_mm
from shiftvit_mm.errors import UserError
from shiftvit_mm.inference.allow_list import LIBRARIES, derived_list, is_loader
from shiftvit_mm.inference.recipe import stored_recipe
from shiftvit_mm.models.build import build_model
from shiftvit_mm.tasks import task_of

_spec = importlib.util.spec_from_file_location(
    "derivation", Path(__file__).parents[2] / "benchmarks/allow_list.py"
)
derivation = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(derivation)


def shipped(library, name):
    return derivation.single_image_config(
        library, next(path for path in derivation.config_files(library) if path.stem == name)
    )


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_list_is_in_step_with_a_sample_of_the_shipped_configs(library):
    paths = derivation.config_files(library)[::60]
    configs = list(filter(None, (derivation.single_image_config(library, p) for p in paths)))
    assert len(configs) > 3
    for cfg in configs:
        stored_recipe(cfg)
        for table, key, text in derivation.shipped_texts(library, cfg):
            assert text in derived_list()[library if table == "types" else table][key]


def test_no_listed_type_opens_a_file_or_imports_by_name():
    unsafe = [
        (library, name)
        for library in LIBRARIES
        for key, names in derived_list()[library].items()
        for name in names
        if not (is_loader(key, name) or derivation.is_safe(library, name))
    ]
    assert unsafe == []
    for name in ("TIMMBackbone", "HuggingFaceClassifier", "ArcFaceClsHead", "TimmClassifier"):
        assert not derivation.is_safe("mmpretrain", name)
    assert "class_weight" not in derived_list()["words"]
    assert derived_list()["mmdet"]["nms"] == ["nms", "soft_nms"]


def test_a_distilled_detector_drops_its_teacher():
    model = stored_recipe(shipped("mmdet", "ld_r18-gflv1-r101_fpn_1x_coco")).model
    assert model.type == "SingleStageDetector"
    assert "teacher" not in str(model)


@pytest.mark.parametrize(
    ("library", "name", "count"),
    [
        ("mmdet", "mask2former_r50_8xb2-lsj-50e_coco-panoptic", 133),
        ("mmdet", "detr_r18_8xb2-500e_coco", 80),
        ("mmseg", "ocrnet_hr18s_4xb4-80k_ade20k-512x512", 150),
        ("mmpretrain", "vgg11_8xb32_in1k", 1000),
    ],
)
def test_each_family_tells_its_class_count(library, name, count):
    recipe = stored_recipe(shipped(library, name))
    with torch.device("meta"):
        model = build_model(recipe)
    assert task_of(recipe).inference.class_count(model) == count


def test_a_detector_of_masks_alone_loads_and_gives_their_boxes(tmp_path):
    cfg = Config(shipped("mmdet", "solov2-light_r18_fpn_ms-3x_coco"))
    arch = dict(embed_dims=16, depths=(1, 1, 1, 1))
    cfg.model.backbone = dict(type="ShiftViT", arch=arch, out_indices=(0, 1, 2, 3))
    cfg.model.neck.in_channels = [16, 32, 64, 128]
    cfg.model.mask_head.update(num_classes=3, feat_channels=32, num_grids=[4] * 5)
    cfg.model.test_cfg.update(score_thr=0, filter_thr=0, max_per_img=5)
    cfg.test_dataloader.dataset.pipeline[1].scale = (96, 96)

    found = shiftvit_mm.load(untrained.save(cfg, tmp_path / "solo.pth"), "cpu")(untrained.photo())

    assert len(found) == 5
    for box, mask in zip(found.boxes, found.masks, strict=True):
        rows, columns = np.nonzero(mask)
        assert box.tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def test_a_head_for_each_of_several_tasks_is_refused_in_words(tmp_path):
    cfg = untrained.config("classification")
    cfg.model.head = dict(type="MultiTaskHead", task_heads=dict(colour=cfg.model.head))
    with pytest.raises(UserError, match="several tasks"):
        shiftvit_mm.load(untrained.save(cfg, tmp_path / "tasks.pth"), config=cfg)
