"""Our backbone in the libraries' own configs, and our configs under their own tools."""

import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
import torch
from mmengine.optim import AmpOptimWrapper
from mmengine.registry import DATASETS
from torch.utils.data import DataLoader

import shiftvit_mm
from shiftvit_mm.checkpoint.format import read_checkpoint
from shiftvit_mm.compat import multimodal
from shiftvit_mm.errors import UserError
from shiftvit_mm.models.build import library_scope
from shiftvit_mm.utils.config_files import load_config

ARCH = "dict(embed_dims=12, depths=(1, 1, 1, 1), mlp_ratio=2, shift_div=12)"
STOCK = {
    "retinanet": (
        "detection",
        "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py",
        (1, 2, 3),
        "neck=dict(in_channels=[24, 48, 96], start_level=0)",
    ),
    "faster_rcnn": (
        "detection",
        "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
        (0, 1, 2, 3),
        "neck=dict(in_channels=[12, 24, 48, 96])",
    ),
    "semantic_fpn": (
        "segmentation",
        "mmseg::sem_fpn/fpn_r50_4xb4-160k_ade20k-512x512.py",
        (0, 1, 2, 3),
        "neck=dict(in_channels=[12, 24, 48, 96]), pretrained=None",
    ),
    "resnet": (
        "classification",
        "mmpretrain::resnet/resnet50_8xb32_in1k.py",
        (3,),
        "head=dict(in_channels=96)",
    ),
}
# Only to keep the test short.
SMALL = {
    "detection": {
        "train_dataloader.dataset.pipeline.2.scale": (64, 64),
        "val_dataloader.dataset.pipeline.1.scale": (64, 64),
        "model.test_cfg.rpn": dict(max_per_img=20),
    },
    "segmentation": {
        "train_dataloader.dataset.pipeline.2.scale": (64, 64),
        "val_dataloader.dataset.pipeline.1.scale": (64, 64),
        "model.data_preprocessor.size": (128, 128),
    },
    "classification": {},
}


@pytest.mark.parametrize("name", STOCK)
def test_shiftvit_trains_inside_a_stock_config(name, shapes, tmp_path):
    task, base, out_indices, channels = STOCK[name]
    (tmp_path / "mine.py").write_text(
        f"_base_ = {base!r}\ncustom_imports = dict(imports=['shiftvit_mm'])\n"
        f"model = dict(backbone=dict(_delete_=True, type='ShiftViT', arch={ARCH}, "
        f"out_indices={out_indices}), {channels})"
    )
    run = tmp_path / "run"
    shiftvit_mm.train(
        tmp_path / "mine.py",
        data=shapes(task),
        work_dir=run,
        iters=1,
        batch_size=2,
        cfg_options=SMALL[task],
    )

    checkpoint = read_checkpoint(run / "last.pth")
    momenta = checkpoint.extras["training"]["optimizer"]["moments"]
    backbone = [n for n in checkpoint.tensors if n.startswith("backbone.") and n.endswith("weight")]
    assert len(backbone) > 10
    assert all(momenta[name]["momentum_buffer"].any() for name in backbone)


def stock_dataset_options(folder, loaders):
    options = {}
    for loader, split in loaders.items():
        options |= {
            f"{loader}_dataloader.dataset.data_root": str(folder),
            f"{loader}_dataloader.dataset.ann_file": f"annotations/instances_{split}.json",
            f"{loader}_dataloader.dataset.data_prefix.img": split,
            f"{loader}_dataloader.dataset.metainfo.classes": ("circle", "square", "triangle"),
            f"{loader}_dataloader.num_workers": 0,
            f"{loader}_dataloader.persistent_workers": False,
        }
    return options


def test_our_config_runs_under_mmdets_own_tools(shapes, quick_config, tmp_path):
    folder = shapes("detection")
    options = stock_dataset_options(folder, {"train": "train", "val": "val", "test": "val"}) | {
        "val_evaluator.ann_file": str(folder / "annotations/instances_val.json"),
        "test_evaluator.ann_file": str(folder / "annotations/instances_val.json"),
        "model.roi_head.bbox_head.num_classes": 3,
        "model.roi_head.mask_head.num_classes": 3,
        "train_cfg.max_iters": 2,
        "param_scheduler": [],
        "work_dir": str(tmp_path),
    }
    config = str(tmp_path / "mine.py")
    load_config(quick_config("detection"), options).dump(config)
    tools = find_spec("mmdet").origin.replace("__init__.py", ".mim/tools")

    for command in (
        [f"{tools}/train.py", config, "--amp"],
        ["-m", "shiftvit_mm", "run", "mmdet::test.py", config, str(tmp_path / "iter_2.pth")],
    ):
        result = subprocess.run([sys.executable, *command], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert "coco/segm_mAP" in result.stdout

    # The stock checkpoint, with its history buffers, loads in our own command too.
    scored = shiftvit_mm.test(config, tmp_path / "iter_2.pth", data=folder, work_dir=tmp_path / "t")
    assert "coco/segm_mAP" in scored.metrics
    with pytest.raises(UserError, match="library's own train"):
        shiftvit_mm.train(config, data=folder, resume=True)


def test_a_spawned_worker_can_unpickle_a_stock_dataset(shapes, quick_config):
    options = stock_dataset_options(shapes("detection"), {"train": "train"})
    cfg = load_config(quick_config("detection"), options)
    with library_scope(cfg):
        dataset = DATASETS.build(cfg.train_dataloader.dataset)

    loader = DataLoader(dataset, None, num_workers=1, multiprocessing_context="spawn")

    assert [sample["inputs"].shape for sample in loader] == [(3, 128, 128)] * 12


@pytest.mark.skipif(torch.cuda.is_available(), reason="the patch is for machines with no GPU")
def test_the_stock_amp_wrapper_computes_in_bfloat16_on_a_cpu():
    layer = torch.nn.Linear(2, 1, bias=False)
    wrapper = AmpOptimWrapper(optimizer=torch.optim.SGD(layer.parameters(), lr=1))
    before = layer.weight.detach().clone()
    with wrapper.optim_context(layer):
        output = layer(torch.ones(2))
    wrapper.update_params(output.sum())

    assert output.dtype == torch.bfloat16
    torch.testing.assert_close(layer.weight.detach(), before - 1)


@pytest.mark.parametrize(("release", "stays_on"), [("4.44.0", True), ("5.1.0", False)])
def test_multimodal_models_are_off_only_beside_transformers_5(release, stays_on, monkeypatch):
    monkeypatch.setattr(multimodal, "version", lambda name: release)
    dependency = SimpleNamespace(WITH_MULTIMODAL=True)
    multimodal.disable_with_transformers_5(dependency)
    assert dependency.WITH_MULTIMODAL is stays_on
