"""Every setting changes the run, or is refused with the one that would."""

import json

import pytest
import torch
from mmengine import Config

import shiftvit_mm
from shiftvit_mm.checkpoint.format import read_checkpoint
from shiftvit_mm.engine.resolve.settings import check_settings
from shiftvit_mm.engine.resolve.starting_point import choose_pretrained
from shiftvit_mm.errors import UserError
from shiftvit_mm.utils.config_files import load_config
from shiftvit_mm.utils.user_settings import user_settings


def check(source, options=None):
    cfg = load_config(source, options)
    check_settings(cfg, user_settings(source, cfg, options))


@pytest.fixture
def child(tmp_path):
    def write(text, base="shiftvit_mm::quick/mask_rcnn.py", name="mine.py"):
        (tmp_path / name).write_text(f"_base_ = {base!r}\n{text}\n")
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data_root": "new/"}, r"train_dataloader\.dataset\.data_root.*or pass --data"),
        ({"train_pipeline.3.prob": 0}, r"Set train_dataloader\.dataset\.pipeline\.3\.prob inst"),
        ({"max_epochs": 3}, "nothing reads a setting 'max_epochs'"),
        ({"train_dataloder.batch_size": 1}, "Did you mean 'train_dataloader'"),
        ({"train_dataloader.shuffle": False}, "train_dataloader has no setting 'shuffle'"),
        ({"compile": True}, "compile=True would have no effect"),
        ({"log_processor.window_size": 5}, "would have no effect"),
        ({"default_hooks.checkpoint.out_dir": "x"}, "would have no effect"),
        ({"default_hooks.checkpoint.rule": "less"}, "would have no effect"),
        ({"model.test_cfg.score_thr": 0.5}, r"Did you mean model\.test_cfg\.rcnn\.score_thr"),
        ({"data_preprocessor.mean": [0, 0, 0]}, r"Set model\.data_preprocessor\.mean"),
        ({"val_cfg.fp16": True}, "--no-amp"),
        ({"model.test_cfg.rcnn.max_detections": 5}, "no model reads 'max_detections'"),
    ],
)
def test_an_override_that_reaches_nothing_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        check("quick/mask_rcnn", options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data_root = 'new/'", "already copied data_root"),
        ("train_pipeline = _base_.train_pipeline[:3]", r"Set train_dataloader\.dataset\.pipeline "),
        ("data_root = 'data'", "already copied data_root"),
        ("max_epochs = 3", "Set it in train_cfg"),
        ("optimizer = dict(type='SGD', lr=0.1)", "Set it in optim_wrapper.optimizer"),
        ("val_dataloder = dict(batch_size=2)", "Did you mean 'val_dataloader'"),
        ("model = dict(test_cfg=dict(rcnn=dict(score_thresh=0.5)))", "Did you mean score_thr"),
    ],
)
def test_a_child_config_that_reaches_nothing_is_refused(text, message, child):
    parent = child(text, name="parent.py")
    for source in parent, child("", parent.name):
        with pytest.raises(UserError, match=message):
            check(source)


def test_an_edit_in_python_that_reaches_nothing_is_refused():
    cfg = load_config("quick/mask_rcnn")
    cfg.data_root = "new/"
    with pytest.raises(UserError, match="already copied data_root"):
        check(cfg)


def test_the_usual_child_config_passes(child):
    text = """
data_root, classes = 'new/', ('a', 'b')
dataset_type = 'CocoDataset'
metainfo = dict(classes=classes)
train_dataloader = dict(persistent_workers=True, dataset=dict(data_root=data_root))
optim_wrapper = dict(type='AmpOptimWrapper', loss_scale='dynamic')
default_hooks = dict(checkpoint=dict(save_best='auto', max_keep_ckpts=1), logger=dict(interval=5))
model = dict(test_cfg=dict(rcnn=dict(score_thr=0.3)))
"""
    check(child(text))
    check(child(text.replace("new/", "data/coco/part/")))
    check(child("", "{{fileDirname}}/mine.py", "other.py"))
    check(child("", "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py"))


@pytest.mark.parametrize(
    ("options", "flags", "message"),
    [
        ({"optim_wrapper.paramwise_cfg.layer_decay_rate": 0.8}, {}, "LearningRateDecayOptim"),
        ({"optim_wrapper.paramwise_cfg.custom_keys.head.lr_mul": 2}, {}, "lr_mul would have no"),
        ({"optim_wrapper.accumulative_counts": 3}, {}, "--batch-size 6"),
        ({"train_dataloader.dataset.data_root": "x"}, {}, "--data replaces it"),
        ({"model.head.num_classes": 7}, {}, "makes it 3"),
        ({"randomness.seed": 1}, dict(seed=2), "makes it 2"),
        ({"train_cfg.max_iters": 9}, {}, "a flag replaces it"),
        ({}, dict(auto_scale_lr=True), "either --batch-size or"),
    ],
)
def test_a_setting_that_another_replaces_is_refused(options, flags, message, run):
    with pytest.raises(UserError, match=message):
        run(options=options, **flags)


def test_overrides_that_the_run_restates_are_not_refused(run, capsys):
    options = {"resume": True, "train_dataloader.dataset.pipeline.3.type": "RandomFlip"}
    run(options=options, iters=1)
    assert "Found no whole checkpoint to resume" in capsys.readouterr().err


def test_stock_hook_and_precision_settings_are_honoured(run, capsys):
    options = {
        "default_hooks.logger": dict(type="LoggerHook", interval=2),
        "default_hooks.checkpoint.save_best": "accuracy/top9",
        "optim_wrapper.type": "AmpOptimWrapper",
    }
    folder = run(options=options, amp=None).work_dir
    history = json.loads((folder / "history.json").read_text())
    assert [row["step"] for row in history["training"]] == [2, 4, 5]
    shown = capsys.readouterr().err
    assert "There is no score accuracy/top9" in shown
    assert "in bfloat16" in shown


def test_test_applies_an_override_of_the_validation_split(trained, shapes, tmp_path):
    folder = trained("detection")
    scored = shiftvit_mm.test(
        folder / "config.py",
        folder / "last.pth",
        data=shapes("detection"),
        work_dir=tmp_path,
        cfg_options={"val_evaluator.classwise": True},
    )
    assert "coco/bbox_AP/circle" in scored.metrics


@pytest.mark.parametrize(
    "model",
    [
        dict(pretrained="open-mmlab://resnet50_v1c", backbone=dict(type="ResNetV1c")),
        dict(backbone=dict(type="ResNet", pretrained="torchvision://resnet50")),
        dict(backbone=dict(type="TIMMBackbone", pretrained=True)),
        dict(backbone=dict(init_cfg=[dict(type="Pretrained", checkpoint="open-mmlab://a")])),
        dict(roi_head=dict(shared_head=dict(init_cfg=dict(type="Pretrained", checkpoint="x://a")))),
    ],
)
def test_pretrained_none_leaves_no_source_of_weights(model):
    cfg = Config(dict(model=model))
    choose_pretrained(cfg, "none")
    assert "://" not in cfg.pretty_text
    assert "True" not in cfg.pretty_text


def test_pretrained_none_starts_a_stock_backbone_from_random_weights(shapes, tmp_path):
    torch.save({"backbone.conv1.weight": torch.ones(8, 3, 7, 7)}, tmp_path / "ones.pth")
    backbone = dict(_delete_=True, type="ResNet", depth=18, stem_channels=8, base_channels=8)
    options = {"model.backbone": backbone, "model.head.in_channels": 64}
    options["model.pretrained"] = str(tmp_path / "ones.pth")
    cfg = load_config("quick/classifier", options)
    folder = shiftvit_mm.train(
        cfg, data=shapes("classification"), work_dir=tmp_path / "run", iters=1, pretrained="none"
    ).work_dir
    assert read_checkpoint(folder / "last.pth").tensors["backbone.conv1.weight"].mean() < 0.5
