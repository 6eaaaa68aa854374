"""A zoo name in place of a checkpoint."""

import re
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from bundled_configs import bundled_config
from local_zoo import publish  # noqa: F401
from mmengine import Config
from safetensors.torch import load_file

import shiftvit_mm
from shiftvit_mm.apis.export import export
from shiftvit_mm.checkpoint.download import OfflineError, fetch, hash_in_name
from shiftvit_mm.checkpoint.zoo import best_public, zoo_models
from shiftvit_mm.cli import main
from shiftvit_mm.data.standards import classes_of
from shiftvit_mm.errors import UserError
from shiftvit_mm.models.build import build_model, library_scope
from shiftvit_mm.models.layouts import convert_swin
from shiftvit_mm.reproduce.small import _shrink_head
from shiftvit_mm.utils.config import entries_in

pytestmark = pytest.mark.usefixtures("publish")
GOLDEN = Path(__file__).parents[1] / "golden"
PHOTO = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8).repeat(6, 0).repeat(6, 1)
MASK_RCNN, CASCADE = "mask_rcnn_swin_t_3x_coco", "cascade_mask_rcnn_swin_t_3x_coco"
UPERNET = "upernet_swin_t_ade20k"
STOCK_CONFIGS = {
    MASK_RCNN: "mmdet/swin/mask-rcnn_swin-t-p4-w7_fpn_ms-crop-3x_coco.py",
    # mmdet has the heads of Swin's cascade under another backbone.
    CASCADE: "mmdet/convnext/cascade-mask-rcnn_convnext-t-p4-w7_fpn_4conv1fc-giou_amp-ms-crop-3x_coco.py",  # noqa: E501
    UPERNET: "mmseg/swin/swin-tiny-patch4-window7-in1k-pre_upernet_8xb2-160k_ade20k-512x512.py",
}


def stock_config(name):
    library, _, path = STOCK_CONFIGS[name].partition("/")
    folder = Path(__import__(library).__file__).parent / ".mim/configs"
    cfg = Config.fromfile(folder / path, import_custom_modules=False)
    if name == CASCADE:
        cfg.model.backbone = stock_config(MASK_RCNN).model.backbone
    cfg.model.backbone.init_cfg = None
    return cfg


def shrink(cfg):
    """Narrow a config and its images, ours and the publisher's by the same factors."""
    for part in entries_in({k: v for k, v in cfg.model.items() if k != "backbone"}):
        _shrink_head(part)
    arch = dict(embed_dims=12, depths=(2, 2, 2, 2), num_heads=(1, 2, 4, 8))
    cfg.model.backbone.update(dict(arch=arch) if "arch" in cfg.model.backbone else arch)
    resize = cfg.test_dataloader.dataset.pipeline[1]
    resize.scale = tuple(side // 8 for side in resize.scale)
    cfg.test_pipeline = cfg.test_dataloader.dataset.pipeline
    if "rcnn" in cfg.model.test_cfg:
        cfg.model.test_cfg.rpn.max_per_img //= 50


def in_authors_layout(tensors):
    """mmdet's own converter from that layout must give back what it wrote."""
    from mmdet.models.backbones.swin import swin_converter

    trunk = {n.removeprefix("backbone."): t for n, t in tensors.items() if "backbone." in n}
    indices = {n: t for n, t in trunk.items() if n.endswith("relative_position_index")}
    theirs = convert_swin(trunk)
    theirs |= {n.replace("stages", "layers").replace("w_msa.", ""): t for n, t in indices.items()}
    heads = {n: t for n, t in tensors.items() if "backbone." not in n}
    torch.testing.assert_close(dict(swin_converter(theirs)) | heads, dict(tensors), rtol=0, atol=0)
    return {f"backbone.{n}": t for n, t in theirs.items()} | heads


def published_and_ours(publish, name, photo=PHOTO, is_small=True):  # noqa: F811
    """The results of the library's own model and API, and of its file under our name."""
    cfg, ours = stock_config(name), bundled_config(name)
    for config in (cfg, ours) if is_small else ():
        shrink(config)
    torch.manual_seed(0)
    stock = build_model(cfg).eval()
    assert not any("shiftvit_mm" in type(module).__module__ for module in stock.modules())
    with torch.no_grad():  # Sure enough of some classes to pass the score threshold.
        for key, tensor in stock.named_parameters():
            if re.search(r"(fc_cls|conv_logits|conv_seg)\.weight|bias_table", key):
                tensor.normal_(std=8 / tensor.shape[1] ** 0.5 if "fc_cls" in key else 1)
    tensors = in_authors_layout(stock.state_dict()) if name == CASCADE else stock.state_dict()
    # As mmcv 1 saved it.
    meta = dict(CLASSES=("of", "no", "use"), config="model = dict()", epoch=36)
    content = dict(meta=meta, state_dict=tensors, optimizer=dict(state={}, param_groups=[]))
    publish(name, content, **(dict(config=ours) if is_small else {}))
    stock.cfg, bgr = cfg, np.ascontiguousarray(photo[..., ::-1])
    with library_scope(cfg):
        if name == UPERNET:
            from mmseg.apis import inference_model as infer
        else:
            from mmdet.apis import inference_detector as infer
        theirs = infer(stock, bgr)
    return theirs, shiftvit_mm.load(name)(photo)


def assert_same_objects(theirs, ours):
    expected = theirs.pred_instances[theirs.pred_instances.scores.argsort(descending=True)]
    assert len(expected) > 3
    assert list(ours.labels) == expected.labels.tolist()
    np.testing.assert_allclose(ours.scores, expected.scores, atol=1e-4)
    np.testing.assert_allclose(ours.boxes, expected.bboxes, atol=1e-2)
    assert expected.masks.any()
    assert (ours.masks != expected.masks.numpy()).mean() < 1e-4


@pytest.mark.parametrize("name", [MASK_RCNN, CASCADE])
def test_a_named_detector_finds_what_its_publisher_s_does(publish, name):  # noqa: F811
    theirs, ours = published_and_ours(publish, name)
    assert_same_objects(theirs, ours)
    assert list(ours.classes.names) == classes_of("COCO")
    assert ours.classes.category_ids[-1] == 90


def test_a_named_segmentor_labels_as_its_publisher_s_does(publish, tmp_path):  # noqa: F811
    theirs, ours = published_and_ours(publish, UPERNET)
    assert len(np.unique(ours.labels)) > 1
    np.testing.assert_array_equal(ours.labels, theirs.pred_sem_seg.data[0])
    exported = shiftvit_mm.load(export(UPERNET, tmp_path / "a.safetensors").path)(PHOTO)
    np.testing.assert_array_equal(exported.labels, ours.labels)
    assert list(exported.classes.names) == classes_of("ADE20K")


def test_a_named_shiftvit_computes_what_its_authors_code_does(publish):  # noqa: F811
    tensors, expected = (load_file(GOLDEN / f"{n}.safetensors") for n in ("weights", "expected"))
    for key in ("head.weight", "head.bias"):  # Their ten classes, a hundred times over.
        tensors[key] = torch.cat([tensors[key]] * 100)
    arch = dict(embed_dims=12, depths=(2, 2, 3, 2), mlp_ratio=2, shift_div=12)
    cfg = bundled_config("shift_t_imagenet", {"model.head.in_channels": 96})
    cfg.model.backbone.arch = arch
    publish("shift_t_imagenet", dict(model=tensors, args=Namespace(lr=0.001)), config=cfg)
    model = shiftvit_mm.load("shift_t_imagenet")
    logits = model.model(expected["input"].float())[:, :10]
    torch.testing.assert_close(logits, expected["logits"].float(), atol=1e-4, rtol=1e-4)
    assert model.classes.names[1].startswith("goldfish")


def test_the_hub_s_file_has_the_metafile_s_hash():
    try:
        assert fetch("attention_removal/deit_t_imagenet") == fetch("deit_t_imagenet")
    except OfflineError as error:
        pytest.skip(str(error))
    assert len(zoo_models()["deit_t_imagenet"].sha256) == 64


def test_a_file_with_another_hash_is_refused(publish):  # noqa: F811
    publish(MASK_RCNN, {"w": torch.ones(1)}, sha256="0123abcd")
    with pytest.raises(UserError, match="damaged or was replaced"):
        shiftvit_mm.load(MASK_RCNN)


def test_a_local_file_wins_over_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (MASK_RCNN, "shift_b_imagenet"):
        Path(name).touch()
        assert fetch(name) == Path(name)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mask_rcnn_shift_t_3x_coco", f"Nobody has published .* is {MASK_RCNN};"),
        ("upernet_shift_t_ade20k", f"Nobody has published .* is {UPERNET};"),
        ("swin_tiny_imagenet", "Did you mean swin_t_imagenet"),
        ("best.pth", r"no checkpoint file best.pth\. Give"),
    ],
)
def test_a_name_without_weights_offers_the_nearest(name, message):
    with pytest.raises(UserError, match=message):
        shiftvit_mm.load(name)


def test_configs_shows_which_names_have_weights(capsys):
    main(["configs", "swin_s"])
    lines = dict(line.partition(" ")[::2] for line in capsys.readouterr().out.splitlines())
    assert "publisher's box AP 48.2, mask AP 43.2" in lines["mask_rcnn_swin_s_3x_coco"]
    assert lines["mask_rcnn_swin_s_coco"] == ""


def test_the_metafile_s_weights():
    public = [model for model in zoo_models().values() if model.address]
    assert all(model.scores and model.scores_source for model in public)
    assert all(hash_in_name(m.address) for m in public if "openmmlab" in m.address)
    assert best_public(zoo_models()["mask_rcnn_swin_t_coco"]).name == MASK_RCNN
    assert best_public(zoo_models()["mask_rcnn_swin_b_coco"]) is None
