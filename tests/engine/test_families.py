"""Stock configs with ShiftViT swapped in: one family for each thing that they ask of us."""

import functools
import json
import sys
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import probes
import pytest
import torch
from mmcv.transforms import LoadImageFromFile
from mmengine import Config
from mmengine.optim import build_optim_wrapper
from torch import nn

import shiftvit_mm
from shiftvit_mm.checkpoint.format import read_checkpoint
from shiftvit_mm.data import prepare_data
from shiftvit_mm.data.dataset import LoadImage
from shiftvit_mm.data.tile_crops import CropObjects
from shiftvit_mm.engine.loops.pipelines import SwitchablePipeline
from shiftvit_mm.engine.resolve.backbone_swap import fit_to_our_backbone
from shiftvit_mm.errors import UserError
from shiftvit_mm.models.build import build_model, library_scope
from shiftvit_mm.models.shiftvit import ShiftViT
from shiftvit_mm.tasks import DETECTION, SEGMENTATION
from shiftvit_mm.utils.config_files import load_config
from shiftvit_mm.utils.user_settings import user_settings

with patch("sys.path", [str(Path(__file__).parents[2] / "benchmarks"), *sys.path]):
    import families
    from family_configs import LEFT_OUT, all_families, write_config

PROBE = {"default_hooks.probe": dict(type="Probe")}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return functools.cache(lambda name: families.write_data(name, tmp_path_factory.mktemp(name)))


@pytest.fixture
def attempt(data, tmp_path, monkeypatch):
    """Train, stop, resume, load and predict. Returns the config as it ran."""

    def run(family, overrides=None, each_step=None, **arguments):
        monkeypatch.setattr(probes.Probe, "action", each_step)
        config = write_config(family, tmp_path, PROBE | (overrides or {}))
        with families.without_cosmetics():
            folder = families.try_config(config, data(family.split("/")[0]), tmp_path, **arguments)
        return Config(read_checkpoint(folder / "last.pth").meta["config"])

    return run


def test_rtmdet_switches_its_pipeline_on_time_and_resumes_exactly(attempt):
    seen = []

    def note(runner, model):
        names = [
            type(step).__name__ for step in runner.train_dataloader.dataset.pipeline.transforms
        ]
        seen.append((runner.iter, names[0], "CachedMosaic" in names))

    overrides = {"custom_hooks.1.switch_epoch": 200, "flip": False, "model.neck.out_channels": 16}
    overrides |= {"model.bbox_head": dict(in_channels=16, feat_channels=16)}
    overrides |= {"train_dataloader.persistent_workers": True, "train_dataloader.num_workers": 1}
    cfg = attempt("mmdet/rtmdet", overrides, note, steps=3, exact=True)

    assert seen == [(step, "LoadImage", step < 2) for step in (0, 1, 2)] * 2
    (flip,) = [step for step in cfg.custom_hooks[1].switch_pipeline if step.type == "RandomFlip"]
    assert flip.prob == 0


def test_yolox_resumes_after_its_switch_with_its_input_size(attempt):
    seen = []

    def note(runner, model):
        seen.append((model.bbox_head.use_l1, model.data_preprocessor.batch_augments[0]._input_size))

    resize = {"random_size_range": (96, 96), "interval": 1}
    overrides = {"custom_hooks.0.num_last_epochs": 200, "model.neck.out_channels": 16}
    overrides |= {"model.bbox_head": dict(in_channels=16, feat_channels=16)}
    overrides |= {f"model.data_preprocessor.batch_augments.0.{k}": v for k, v in resize.items()}
    attempt("mmdet/yolox", overrides, note, steps=3, stop=2)

    assert seen == [(False, None), (True, (96, 96)), (True, (96, 96))]


def test_a_panoptic_maskformer_learns_the_datas_objects(attempt):
    layers = ("pixel_decoder.encoder", "transformer_decoder")
    cfg = attempt("mmdet/maskformer", {f"model.panoptic_head.{n}.num_layers": 1 for n in layers})
    head = cfg.model.panoptic_head
    assert (head.num_things_classes, head.num_stuff_classes) == (3, 0)
    assert head.loss_cls.class_weight == [1.0, 1.0, 1.0, 0.1]


def test_solo_is_ranked_by_its_masks(attempt, tmp_path):
    narrow = dict(feat_channels=32, stacked_convs=1, num_grids=[4] * 5)
    attempt("mmdet/solo", {"model.mask_head": narrow})
    assert next(iter(json.loads((tmp_path / "run/metrics.json").read_text()))) == "coco/segm_mAP"


def test_a_boundary_head_keeps_its_two_classes(tmp_path, data):
    cfg = Config.fromfile(write_config("mmseg/stdc", tmp_path))
    prepare_data(cfg, SEGMENTATION.data, data("mmseg"), training=True)
    assert [head.num_classes for head in cfg.model.auxiliary_head] == [4, 4, 2]


def test_a_recipe_for_arrays_reads_files(attempt):
    collation = dict(type="default_collate", _scope_="mmpretrain")  # As a base's arrives.
    cfg = attempt("mmpretrain/lenet", {"val_dataloader.collate_fn": collation})
    assert cfg.train_dataloader.dataset.pipeline[0].type == "LoadImageFromFile"


def test_a_misspelt_rule_is_refused_only_if_it_is_the_users(attempt, tmp_path, data):
    assert "_delete" not in attempt("mmpretrain/twins").optim_wrapper.paramwise_cfg
    own = {"optim_wrapper.paramwise_cfg.custom_keys": dict(head=dict(wd_mult=0.0))}
    with pytest.raises(UserError, match="wd_mult would have no effect"):
        shiftvit_mm.train(
            write_config("mmpretrain/twins", tmp_path, own),
            data=data("mmpretrain"),
            work_dir=tmp_path / "own",
        )


@pytest.mark.parametrize(
    ("family", "message"),
    [
        ("mmdet/detectors", "RFP needs a backbone that"),
        ("mmdet/panoptic_fpn", "panoptic labels"),
        ("mmdet/rpn", "tells no classes apart"),
    ],
)
def test_what_cannot_run_is_refused_at_the_start(attempt, tmp_path, family, message):
    with pytest.raises(UserError, match=message):
        attempt(family)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("is_users", [False, True])
def test_model_pretrained_is_used_only_if_it_is_for_our_backbone(tmp_path, is_users):

    path = write_config(
        "mmseg/sem_fpn", tmp_path, {"model.pretrained": "a.pth"} if is_users else {}
    )
    cfg = Config.fromfile(path)
    fit_to_our_backbone(cfg, user_settings(path, cfg, None))
    with torch.device("meta"):
        init_cfg = build_model(cfg).backbone.init_cfg
    assert init_cfg == (dict(type="Pretrained", checkpoint="a.pth") if is_users else None)


def test_htc_leaves_out_the_branch_that_needs_stuff(tmp_path, data):

    cfg = Config.fromfile(write_config("mmdet/htc", tmp_path))
    summary = prepare_data(cfg, DETECTION.data, data("mmdet"), training=True).summary
    assert "semantic branch is left out" in summary
    assert cfg.model.roi_head.semantic_head is None
    assert not cfg.train_dataloader.dataset.pipeline[1].with_seg


def test_a_new_ddq_has_the_keys_of_a_trained_one(tmp_path):
    with torch.device("meta"):
        model = build_model(Config.fromfile(write_config("mmdet/ddq", tmp_path)))
    assert "decoder.aux_reg_branches.0.0.weight" in model.state_dict()


@pytest.mark.parametrize(
    ("library", "constructor", "rules", "layers"),
    [
        ("mmdet", "LearningRateDecay", dict(decay_rate=0.5), [0, 1, 2, 4, 5]),
        ("mmseg", "LayerDecay", dict(layer_decay_rate=0.5), [0, 1, 2, 4, 5]),
        (
            "mmseg",
            "LearningRateDecay",
            dict(decay_rate=0.5, decay_type="stage_wise"),
            [0, 1, 3, 4, 5],
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:DeprecationWarning")
def test_the_libraries_decay_our_layers(library, constructor, rules, layers):
    model = nn.Module()
    model.backbone = ShiftViT(dict(embed_dims=16, depths=(1, 1, 5, 1)))
    model.head = nn.Linear(2, 2)
    settings = dict(
        optimizer=dict(type="AdamW", lr=1.0, weight_decay=0.1),
        constructor=f"{constructor}OptimizerConstructor",
        paramwise_cfg=dict(num_layers=4, **rules),
    )
    with library_scope(Config(dict(default_scope=library))):
        groups = build_optim_wrapper(model, settings).optimizer.param_groups
    group_of = {parameter: group for group in groups for parameter in group["params"]}
    stages = model.backbone.layers
    parts = [model.backbone.patch_embed, *(stages[i].blocks[0] for i in (0, 2, 3)), model.head]
    for part, layer in zip(parts, layers, strict=True):
        for parameter in part.parameters():
            assert group_of[parameter]["lr"] == 0.5 ** (5 - layer)
            assert group_of[parameter]["weight_decay"] == (0.1 if parameter.ndim > 1 else 0)


def test_a_switch_reaches_a_dataset_inside_a_wrapper_and_a_one_cycle_run_resumes(run):
    inner = load_config("quick/classifier")
    dataset = inner.train_dataloader.dataset
    later = [*dataset.pipeline[:1], dict(type="CountReads"), *dataset.pipeline[1:]]
    switch = dict(type="mmdet.PipelineSwitchHook", switch_epoch=1, switch_pipeline=later)
    options = {
        "train_dataloader.dataset": dict(
            _delete_=True, type="RepeatDataset", times=2, dataset=dataset
        ),
        "train_dataloader.sampler": dict(_delete_=True, type="mmdet.ClassAwareSampler"),
        "train_dataloader.num_workers": 0,
        "train_cfg": dict(_delete_=True, max_epochs=2),
        "param_scheduler": [dict(type="OneCycleLR", eta_max=0.01)],
        "custom_hooks": [switch],
    }
    probes.CountReads.count = 0
    with families.without_cosmetics():
        result = run(options=deepcopy(options), iters=4)
        assert probes.CountReads.count == 2 * 4
        assert run(options=options, iters=4, resume=True).metrics == result.metrics


def test_a_hook_that_would_do_nothing_is_refused(run):
    options = {"model.backbone.norm_cfg": dict(type="BN")}
    with pytest.raises(UserError, match="PreciseBNHook has no effect"):
        run(options=options | {"custom_hooks": [dict(type="PreciseBNHook")]})


def test_a_stock_variable_is_not_taken_for_our_image_size(tmp_path):
    assert "image_size" not in load_config("extras/mask2former_shift_t_coco")
    own = tmp_path / "own.py"
    own.write_text("_base_ = 'shiftvit_mm::quick/mask_rcnn.py'\nimage_size = (77, 77)")
    with pytest.raises(UserError, match="'image_size' to"):
        shiftvit_mm.train(
            own, data=families.write_data("mmdet", tmp_path / "data"), work_dir=tmp_path / "run"
        )


def test_a_transformers_head_gets_its_own_weights_back(attempt):
    assert attempt("mmpretrain/deit").model.head.type == "VisionTransformerClsHead"


def test_a_switched_pipeline_still_cuts_tiles():
    crop = CropObjects(32)
    dataset = SimpleNamespace(pipeline=[LoadImage(), crop])
    watcher = SwitchablePipeline(dataset)
    dataset.pipeline = [LoadImageFromFile(), print]
    assert watcher.follow_switch()
    assert isinstance(dataset.pipeline[0], LoadImage)
    assert dataset.pipeline[1:] == [crop, print]


def test_every_folder_that_is_left_out_exists():
    names = {
        f"{library}/{name}"
        for folders in LEFT_OUT.values()
        for library, names in folders.items()
        for name in names.split()
    }
    assert names < set(all_families())
