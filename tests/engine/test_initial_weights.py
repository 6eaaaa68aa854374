import pytest
import torch
from data_builders import TASK_NAMES
from safetensors.torch import save_file

import shiftvit_mm
from shiftvit_mm.checkpoint.format import Checkpoint, read_checkpoint
from shiftvit_mm.checkpoint.loading import load_weights, start_from
from shiftvit_mm.errors import UserError
from shiftvit_mm.models.build import build_model
from shiftvit_mm.utils.config_files import load_config

SHAPES = ["circle", "square", "triangle"]


@pytest.mark.parametrize("task", TASK_NAMES)
@pytest.mark.parametrize("through", ["init_cfg", "--pretrained"])
def test_pretrained_tensors_are_in_place_at_the_first_step(
    task, through, run, quick_config, tmp_path
):
    backbone = build_model(load_config(quick_config(task))).backbone
    weights = {name: torch.randn(p.shape) / 9 for name, p in backbone.named_parameters()}
    source = str(tmp_path / "trunk.safetensors")
    save_file(weights, source)
    choice = {
        "init_cfg": dict(
            options={"model.backbone.init_cfg": dict(type="Pretrained", checkpoint=source)}
        ),
        "--pretrained": dict(pretrained=source),
    }[through]
    seen = {}

    def look(runner, model):
        seen.update({name: p.detach().clone() for name, p in model.backbone.named_parameters()})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(task, each_step=look, **choice)
    torch.testing.assert_close(seen, weights, rtol=0, atol=0)


@pytest.mark.parametrize("classes", [["a", "b"], SHAPES[::-1]])
def test_new_classes_reset_only_the_class_layers(classes, trained):
    source = read_checkpoint(trained("detection") / "last.pth")
    counts = {f"model.roi_head.{head}_head.num_classes": len(classes) for head in ("bbox", "mask")}
    model = build_model(load_config(trained("detection") / "config.py", counts))

    report = start_from(model, source, classes)

    state = model.state_dict()
    changed = {n.rpartition(".")[0] for n in state if not state[n].equal(source.tensors[n])}
    layers = {"bbox_head.fc_cls", "bbox_head.fc_reg", "mask_head.conv_logits"}
    assert changed == {f"roi_head.{layer}" for layer in layers}
    assert all(layer in report for layer in layers)


def test_the_same_classes_keep_every_tensor(trained):
    source = read_checkpoint(trained("segmentation") / "last.pth")
    model = build_model(load_config(trained("segmentation") / "config.py"))
    start_from(model, source, ["background", *SHAPES])
    torch.testing.assert_close(dict(model.state_dict()), source.tensors, rtol=0, atol=0)


def test_scoring_refuses_a_checkpoint_that_would_leave_parts_random(trained):
    model = build_model(load_config(trained("detection") / "config.py"))
    tensors = read_checkpoint(trained("detection") / "last.pth").tensors
    headless = {name: t for name, t in tensors.items() if not name.startswith("rpn_head")}
    with pytest.raises(UserError, match=r"lacks rpn_head\.rpn_conv"):
        load_weights(model, Checkpoint(headless))
    with pytest.raises(UserError, match=r"no place.*neck\.extra"):
        load_weights(model, Checkpoint(tensors | {"neck.extra.weight": torch.ones(1)}))


def test_a_size_without_public_weights_says_how_to_get_some(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=r"shift_b_imagenet.*--pretrained none"):
        shiftvit_mm.train("mask_rcnn_shift_b_coco", data=shapes("detection"))
