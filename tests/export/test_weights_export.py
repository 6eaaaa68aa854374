import pytest
import torch
from inference import untrained

import shiftvit_mm
from shiftvit_mm.apis.export import export
from shiftvit_mm.errors import UserError
from shiftvit_mm.models.build import build_model


@pytest.mark.parametrize("task", ["classification", "detection", "segmentation"])
def test_exported_weights_predict_the_same_and_name_no_path(task, trained, shapes, tmp_path):
    full = trained(task) / "last.pth"
    slim = export(full, tmp_path / "new" / "model.safetensors").path
    assert slim.stat().st_size < full.stat().st_size / 2
    assert str(shapes(task)).encode() not in slim.read_bytes()
    before, after = (shiftvit_mm.load(path)(untrained.photo()) for path in (full, slim))
    assert after.to_json() == before.to_json()
    assert after.draw() == before.draw()


def test_exported_weights_serve_as_a_pretrained_backbone(trained, tmp_path):
    slim = export(trained("detection") / "last.pth", tmp_path / "model.safetensors").path
    init_cfg = dict(type="Pretrained", checkpoint=str(slim))
    model = build_model(untrained.config("detection", {"model.backbone.init_cfg": init_cfg}))
    model.backbone.init_weights()
    torch.testing.assert_close(
        model.backbone.state_dict(), shiftvit_mm.load(slim).model.backbone.state_dict()
    )


@pytest.mark.parametrize(
    ("out", "backbone", "message"),
    [
        ("model.pt", False, "ends in .onnx or .safetensors"),
        ("model.safetensors", False, "the checkpoint itself"),
        ("other.safetensors", True, "--backbone is for .onnx"),
    ],
)
def test_bad_targets_are_refused(out, backbone, message, tmp_path):
    with pytest.raises(UserError, match=message):
        export(tmp_path / "model.safetensors", tmp_path / out, backbone=backbone)
