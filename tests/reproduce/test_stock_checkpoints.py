"""Whole Swin models, as mmdet and mmseg save them, in our configs."""

import pytest
import torch
from bundled_configs import bundled_config
from mmengine.runner import save_checkpoint

from shiftvit_mm.apis.check_data import check_data
from shiftvit_mm.benchmark.stock import with_stock_heads
from shiftvit_mm.checkpoint.format import read_checkpoint
from shiftvit_mm.checkpoint.loading import load_weights
from shiftvit_mm.models.build import build_model
from shiftvit_mm.reproduce.request import Request
from shiftvit_mm.reproduce.results import read_results
from shiftvit_mm.reproduce.run import reproduce
from shiftvit_mm.reproduce.small import small_config
from shiftvit_mm.reproduce.zoo import read_rows
from shiftvit_mm.utils.config import set_num_classes


def save_stock(name, path, classes=3):
    """Save the row's small model, built from its library's own classes. Return both."""
    cfg = small_config(bundled_config(read_rows()[name].config), 1)
    set_num_classes(cfg, classes)
    stock_cfg = with_stock_heads(cfg)
    arch = dict(stock_cfg.model.backbone.arch)
    stock_cfg.model.backbone = dict(arch, type="SwinTransformer", window_size=4)
    torch.manual_seed(0)
    stock = build_model(stock_cfg).eval()
    assert not any("shiftvit_mm" in type(module).__module__ for module in stock.modules())
    with torch.no_grad():
        for tensor in stock.backbone.parameters():
            tensor.add_(0.1 * torch.randn_like(tensor))
    save_checkpoint({"state_dict": stock.state_dict(), "meta": {}}, str(path))
    return cfg, stock


def detector_outputs(model, images):
    maps = model.extract_feat(images)
    regions = torch.tensor([[0, 3, 5, 40, 60.0], [0, 20, 10, 90, 70]])
    stage = [-1] * hasattr(model.roi_head, "num_stages")
    boxes = model.roi_head._bbox_forward(*stage, maps, regions)
    masks = model.roi_head._mask_forward(*stage, maps, regions)
    return model.rpn_head(maps), boxes["cls_score"], boxes["bbox_pred"], masks["mask_preds"]


@pytest.mark.parametrize(
    ("name", "outputs"),
    [
        ("mask_rcnn_swin_t_coco", detector_outputs),
        ("cascade_mask_rcnn_swin_t_3x_coco", detector_outputs),
        ("upernet_swin_t_ade20k", lambda model, images: model(images)),
    ],
)
def test_a_stock_model_computes_the_same_in_our_config(name, outputs, tmp_path):
    cfg, stock = save_stock(name, tmp_path / "stock.pth")
    ours = build_model(cfg).eval()
    load_weights(ours, read_checkpoint(tmp_path / "stock.pth"))
    images = torch.randn(1, 3, 76, 100)
    with torch.no_grad():
        torch.testing.assert_close(
            outputs(ours, images), outputs(stock, images), atol=1e-4, rtol=1e-4
        )


def test_a_given_checkpoint_is_only_scored(tmp_path, shapes):
    name, data = "upernet_swin_t_ade20k", shapes("segmentation")
    save_stock(name, tmp_path / "stock.pth", len(check_data(data)["classes"]))
    request = Request(
        "ade20k",
        data={"ade20k": data},
        checkpoints={name: str(tmp_path / "stock.pth")},
        work_dir=tmp_path,
        quick=True,
    )
    assert not reproduce(request).failures
    assert list(request.root.rglob("*.pth")) == []
    scored = [line for line in read_results(request) if line.trial is not None]
    assert [(line.row.name, line.metric) for line in scored] == [
        (name, "mIoU"),
        (name, "mIoU(ms+flip)"),
    ]
    assert all("scored only" in line.status for line in scored)
