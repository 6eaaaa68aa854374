import copy
import functools
import os
import sys
from operator import getitem

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from inference import untrained

import shiftvit_mm
from shiftvit_mm.cli import main
from shiftvit_mm.errors import UserError
from shiftvit_mm.inference.recipe import stored_recipe
from shiftvit_mm.utils.config_files import list_configs, load_config

EXPRESSION = "open('ran', 'w')"
PIPELINE = ("test_dataloader", "dataset", "pipeline")


@pytest.fixture(autouse=True)
def nothing_runs(tmp_path, monkeypatch):
    """Every payload here would leave the file `ran`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "payload.py").write_text(f"{EXPRESSION}\nclass Thing: pass\n")
    yield
    assert not (tmp_path / "ran").exists()
    assert "payload" not in sys.modules


def save_with(task, place, value):
    config = untrained.config(task).to_dict()
    meta = {"config": config}
    functools.reduce(getitem, place[:-1], meta)[place[-1]] = value
    torch.save({"state_dict": {"weight": torch.zeros(1)}, "meta": meta}, "model.pth")
    return "model.pth"


def checked(config):
    return stored_recipe(config)


@pytest.mark.parametrize("name", list_configs())
def test_every_bundled_config_is_admitted(name):
    cfg = load_config(name)
    assert checked(cfg.to_dict()).model.type == cfg.model.type


@pytest.mark.parametrize(
    ("task", "place", "value"),
    [
        ("detection", ("model", "type"), "payload.Thing"),
        ("detection", ("model", "neck", "type"), "payload.Thing"),
        ("detection", ("model", "neck", "type"), "RPNHead"),
        ("detection", ("model", "neck", "_scope_"), "payload"),
        ("detection", ("model", "test_cfg", "rcnn", "nms", "type"), EXPRESSION),
        ("detection", ("model", "train_cfg", "rpn_proposal", "nms", "type"), EXPRESSION),
        ("detection", ("model", "backbone", "init_cfg"), {"type": "payload.Thing"}),
        ("detection", ("custom_imports",), {"imports": ["payload"]}),
        ("detection", (*PIPELINE, 1, "scale"), (10**6, 10**6)),
        ("segmentation", ("model", "decode_head", "loss_decode", "class_weight"), "weights.pkl"),
        ("classification", (*PIPELINE, 1), {"type": "NumpyToPIL", "dtype": EXPRESSION}),
        ("classification", (*PIPELINE, 1, "dtype"), EXPRESSION),
        ("classification", ("data_preprocessor", "type"), "payload.Thing"),
        ("classification", ("data_preprocessor", "mean"), torch.zeros(3)),
    ],
)
def test_what_is_not_listed_is_refused_by_name(task, place, value):
    with pytest.raises(UserError, match=r"sets \S+ to .*Nothing in it was run.*--config"):
        shiftvit_mm.load(save_with(task, ("config", *place), value))


@pytest.mark.parametrize(
    "command", [["predict", "a.jpg", "--out", "o"], ["export", "--out", "o.onnx"]]
)
def test_commands_refuse_python_text_and_pickled_calls(command, capsys):
    class Call:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    for config, message in [(f"x = {EXPRESSION}", "not plain data"), (Call(), "mkdir")]:
        path = save_with("classification", ("config",), config)
        assert main([command[0], path, *command[1:]]) == 1
        assert message in capsys.readouterr().err


def test_initial_weights_are_never_fetched():
    config = untrained.config("detection").to_dict()
    config["model"]["backbone"]["init_cfg"] = dict(type="Pretrained", checkpoint=EXPRESSION)
    config["model"]["pretrained"] = EXPRESSION
    assert EXPRESSION not in str(checked(config).to_dict())


def test_endless_configs_are_refused():
    wide, cyclic = [0], []
    cyclic.append(cyclic)
    for _ in range(10):
        wide = [wide] * 50
    for value, message in [(wide, "entries"), (cyclic, "nested")]:
        with pytest.raises(UserError, match=message):
            shiftvit_mm.load(save_with("detection", ("config", "model", "neck", "extra"), value))


def places(value, place=()):
    yield place
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*place, key))


@given(task=st.sampled_from(["detection", "segmentation", "classification"]), data=st.data())
def test_text_is_refused_wherever_it_stands(task, data):
    config = copy.deepcopy(untrained.config(task).to_dict())
    built = [p for p in places(config) if p[:1] == ("model",) or p[:3] == PIPELINE]
    place = data.draw(
        st.sampled_from([p for p in built if not {"init_cfg", "pretrained"} & set(p)])
    )
    functools.reduce(getitem, place[:-1], config)[place[-1]] = EXPRESSION
    with pytest.raises(UserError, match="--config"):
        checked(config)


def test_a_model_outside_the_list_loads_with_its_config():
    cfg = untrained.config("classification", {"model.backbone.act_cfg": dict(type="Tanh")})
    untrained.save(cfg, "model.pth")
    with pytest.raises(UserError, match="Tanh"):
        shiftvit_mm.load("model.pth")
    assert shiftvit_mm.load("model.pth", config=cfg).classes.names == tuple(untrained.CLASSES)


def test_a_stock_checkpoint_needs_its_config_and_gets_coco_ids():
    cfg = load_config("quick/mask_rcnn_shapes")
    torch.save({"state_dict": untrained.content(cfg)["state_dict"]}, "model.pth")
    with pytest.raises(UserError, match="--config"):
        shiftvit_mm.load("model.pth")
    classes = shiftvit_mm.load("model.pth", config=cfg).classes
    assert (classes.names[-1], classes.category_ids[-1]) == ("toothbrush", 90)


def test_a_users_own_imports_are_not_needed_and_never_made():
    content = untrained.content(untrained.config("classification"))
    content["meta"]["config"]["custom_imports"] = {"imports": ["shiftvit_mm", "payload"]}
    torch.save(content, "model.pth")
    assert shiftvit_mm.load("model.pth")(untrained.photo()).name in untrained.CLASSES
