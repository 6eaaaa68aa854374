import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from bundled_configs import bundled_config
from hypothesis import given
from hypothesis import strategies as st
from inference import untrained
from PIL import Image

import shiftvit_mm
from shiftvit_mm.apis.export import export
from shiftvit_mm.cli import main
from shiftvit_mm.export import graph
from shiftvit_mm.export.classification import ClassifierGraph
from shiftvit_mm.export.detection import DetectorGraph
from shiftvit_mm.export.segmentation import AdaptivePool

ROOT = Path(__file__).parents[2]
# Tracing takes time by the block.
SHIFT = {"model.backbone.arch.depths": (1, 1, 1, 1)}
SWIN = dict(type="shiftvit_mm.SwinTransformer", _delete_=True)


def exported(cfg, folder, **options):
    checkpoint = untrained.save(cfg, folder / "model.pth")
    result = export(checkpoint, folder / "model.onnx", **options)
    assert 0 < result.difference < 1e-4
    return shiftvit_mm.load(checkpoint), onnxruntime.InferenceSession(result.path)


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    return folder, *exported(untrained.config("detection", SHIFT), folder)


def test_the_manuals_program_finds_what_the_predictor_finds(detector, monkeypatch):
    folder, model, _ = detector
    monkeypatch.chdir(folder)
    Image.fromarray(untrained.photo(150, 230)).save("photo.jpg")
    manual, names = (ROOT / "docs/export.md").read_text("utf-8"), {}
    exec(re.search(r"```python\n(import json.*?)```", manual, re.DOTALL)[1], names)
    expected = model("photo.jpg")
    assert names["names"] == expected.names != []
    np.testing.assert_allclose(names["boxes"], expected.boxes, atol=0.01)


def test_the_file_describes_itself_and_not_the_machine(detector):
    folder, _, session = detector
    meta = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert (meta["classes"], meta["category_ids"]) == (untrained.CLASSES, untrained.CATEGORY_IDS)
    assert meta["preprocessing"]["channel_order"] == "RGB"
    assert session.get_inputs()[0].shape == [1, 3, "height", "width"]
    assert str(ROOT).encode() not in (folder / "model.onnx").read_bytes()


@pytest.mark.parametrize("output", range(4), ids=["boxes", "scores", "labels", "masks"])
def test_the_check_sees_a_fault_in_each_output_of_a_detector(detector, output):
    _, model, session = detector
    images = torch.randn(1, 3, 70, 90, generator=torch.Generator().manual_seed(0))
    outputs, check = session.run(None, {"images": images.numpy()}), DetectorGraph(model.model)
    with torch.inference_mode():
        assert check.difference(images, outputs) < graph.TOLERANCE
        outputs[output] = [outputs[0] + 1, outputs[1] + 0.01, outputs[2] + 1, 1 - outputs[3]][
            output
        ]
        assert check.difference(images, outputs) > graph.TOLERANCE


def test_a_cascade_that_finds_nothing(tmp_path):
    quick = untrained.config("detection", SHIFT)
    cfg = bundled_config("cascade_mask_rcnn_shift_t_coco")
    for part in ("backbone", "neck", "rpn_head", "test_cfg"):
        cfg.model[part] = quick.model[part]
    cfg.model.test_cfg.rcnn.score_thr = 0.99
    heads = cfg.model.roi_head
    heads.mask_head = quick.model.roi_head.mask_head
    heads.bbox_roi_extractor.out_channels = heads.mask_roi_extractor.out_channels = 32
    for head in heads.bbox_head:
        head.update(in_channels=32, conv_out_channels=8, fc_out_channels=16)
        head.update(num_shared_convs=1, num_classes=3)
    _, session = exported(cfg, tmp_path)
    outputs = session.run(None, {"images": np.zeros((1, 3, 64, 64), np.float32)})
    assert [output.shape for output in outputs] == [(0, 4), (0,), (0,), (0, 28, 28)]


def test_a_segmentor_on_swin_answers_at_the_inputs_size(tmp_path):
    swin = dict(SWIN, arch=dict(embed_dims=8, depths=(2, 1), num_heads=(1, 2)), out_indices=(0, 1))
    options = {
        "model.backbone": swin,
        "model.decode_head": dict(in_channels=[8, 16], in_index=[0, 1]),
        "model.auxiliary_head": None,
    }
    _, session = exported(untrained.config("segmentation", options), tmp_path)
    (logits,) = session.run(None, {"images": np.zeros((2, 3, 45, 77), np.float32)})
    assert logits.shape == (2, 3, 45, 77)


def test_a_slim_vit_that_merges_tokens(tmp_path):
    vit = dict(
        _delete_=True,
        type="shiftvit_mm.VisionTransformer",
        arch=dict(embed_dims=16, depth=3, num_heads=2),
        removed_attention=(1,),
        token_merging=dict(r=8),
    )
    options = {"model.backbone": vit, "model.neck": None, "model.head.in_channels": 16}
    _, session = exported(untrained.config("classification", options), tmp_path)
    assert session.get_outputs()[0].shape == ["batch", 3]


def test_a_backbone_that_fails_its_check_is_not_written(tmp_path, monkeypatch, capsys):
    swin = dict(SWIN, arch=dict(embed_dims=8, depths=(1,), num_heads=(1,)))
    cfg = untrained.config("classification", {"model.backbone": swin, "model.head.in_channels": 8})
    _, session = exported(cfg, tmp_path, backbone=True)
    assert [output.name for output in session.get_outputs()] == ["features0"]

    good = (tmp_path / "model.onnx").read_bytes()
    monkeypatch.setattr(graph.BackboneGraph, "forward", lambda self, x: self.model(x)[0] * 1.01)
    paths = [str(tmp_path / "model.pth"), "--out", str(tmp_path / "model.onnx")]
    assert main(["export", *paths, "--backbone", "--overwrite"]) == 1
    assert "differs from PyTorch" in capsys.readouterr().err
    assert (tmp_path / "model.onnx").read_bytes() == good


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 7))
def test_adaptive_pooling_is_exact_at_every_size(height, width, bins):
    x = torch.randn(1, 2, height, width, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(AdaptivePool(bins)(x), F.adaptive_avg_pool2d(x, bins))


def test_an_output_of_another_shape_fails_the_check_even_if_it_broadcasts():
    check = ClassifierGraph(lambda images, mode: torch.ones(3, 2))
    assert check.difference(None, [np.ones((3, 2), np.float32)]) == 0
    assert check.difference(None, [np.ones((1, 2), np.float32)]) > graph.TOLERANCE
