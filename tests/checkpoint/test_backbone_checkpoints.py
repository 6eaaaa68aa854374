from pathlib import Path

import pytest
import torch
from mmengine.model import BaseModule
from mmengine.runner import load_checkpoint
from safetensors.torch import load_file, save_file

from shiftvit_mm.errors import UserError
from shiftvit_mm.models import ShiftViT, SwinTransformer

AUTHORS = load_file(Path(__file__).parents[1] / "golden" / "weights.safetensors")
ARCH = dict(embed_dims=12, depths=(2, 2, 3, 2), mlp_ratio=2, shift_div=12)
SWIN = dict(embed_dims=8, depths=(2, 2), num_heads=(1, 2))
LAST = "layers.3.blocks.1.mlp.fc2.weight"


def whole_model(backbone, init_cfg=None):
    model = BaseModule(init_cfg)
    model.backbone, model.neck = backbone, torch.nn.Linear(2, 2)
    return model


def prefixed(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def holds_the_authors_weights(backbone):
    return torch.equal(backbone.get_parameter(LAST), AUTHORS[LAST].flatten(1).float())


@pytest.mark.parametrize("prefix", ["", "backbone.", "model.encoder."])
def test_conversion_returns_the_keys_of_a_whole_model(prefix):
    model = ShiftViT(ARCH)
    converted = model.convert_checkpoint(prefixed(prefix, AUTHORS) | {"neck.w": torch.ones(1)})
    trunk = set(prefixed("backbone.", model.state_dict()))
    assert set(converted) == trunk | {"head.fc.weight", "head.fc.bias", "neck.w"}
    assert torch.equal(converted["backbone.norm3.weight"], AUTHORS["norm.weight"])


def test_pretrained_weights_survive_the_whole_models_initialisation(tmp_path):
    torch.save({"model": AUTHORS}, tmp_path / "authors.pth")
    pretrained = dict(type="Pretrained", checkpoint=tmp_path / "authors.pth", prefix="backbone")
    backbone = ShiftViT(ARCH, out_indices=(0, 1, 2), init_cfg=pretrained)
    model = whole_model(backbone, dict(type="Constant", layer="Linear", val=7))
    model.init_weights()
    assert holds_the_authors_weights(backbone)
    assert model.neck.weight.eq(7).all()


@pytest.mark.parametrize(
    ("arch", "tensors", "message"),
    [
        (ARCH, {k: v for k, v in AUTHORS.items() if k != LAST}, f"lacks {LAST}"),
        (dict(ARCH, depths=(2, 2, 2, 2)), AUTHORS, "no place for: layers.2.blocks.2"),
        (dict(ARCH, mlp_ratio=4), AUTHORS, "other shapes"),
        (ARCH, {"conv1.weight": torch.ones(1)}, "holds no ShiftViT"),
        (ARCH, SwinTransformer(SWIN).state_dict(), "does not fit"),
        (ARCH, prefixed("student.", AUTHORS) | prefixed("teacher.", AUTHORS), "several"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_and_changes_nothing(arch, tensors, message):
    model = ShiftViT(arch)
    stem = model.patch_embed.proj.weight.clone()
    with pytest.raises(UserError, match=message):
        model.load_state_dict(tensors, strict=False)
    assert torch.equal(model.patch_embed.proj.weight, stem)


def test_a_prefix_chooses_among_several_backbones(tmp_path):
    student = prefixed("student.", ShiftViT(ARCH).state_dict())
    torch.save(student | prefixed("teacher.", AUTHORS), tmp_path / "both.pth")
    pretrained = dict(type="Pretrained", checkpoint=tmp_path / "both.pth", prefix="teacher")
    backbone = ShiftViT(ARCH, init_cfg=pretrained)
    backbone.init_weights()
    assert holds_the_authors_weights(backbone)


def test_stock_loaders_convert_or_refuse(tmp_path):
    model = whole_model(ShiftViT(ARCH))
    torch.save(AUTHORS, tmp_path / "bare.pth")
    torch.save(prefixed("backbone.", AUTHORS), tmp_path / "whole.pth")
    with pytest.raises(UserError, match="nothing under 'backbone"):
        load_checkpoint(model, str(tmp_path / "bare.pth"))
    with pytest.raises(UserError, match="nothing under 'backbone"):
        model.load_state_dict(AUTHORS, strict=False)
    load_checkpoint(model, str(tmp_path / "whole.pth"))
    assert holds_the_authors_weights(model.backbone)
    model.load_state_dict({"neck.bias": torch.ones(2)}, strict=False)
    assert model.neck.bias.eq(1).all()


@pytest.mark.parametrize(
    "other",
    [dict(arch=dict(ARCH, shift_div=6)), dict(shift_pixels=2), dict(norm_cfg=dict(type="LN"))],
)
def test_our_checkpoints_record_what_no_shape_shows(other, tmp_path):
    save_file(ShiftViT(ARCH).state_dict(), tmp_path / "ours.safetensors")
    tensors = load_file(tmp_path / "ours.safetensors")
    ShiftViT(ARCH).load_state_dict(tensors)
    with pytest.raises(UserError, match="was trained with"):
        ShiftViT(**{"arch": ARCH} | other).load_state_dict(tensors)


def test_the_authors_weights_are_checked_against_the_released_settings():
    with pytest.raises(UserError, match="LayerNorm"):
        ShiftViT(ARCH, norm_cfg=dict(type="LN")).convert_checkpoint(AUTHORS)
    with torch.device("meta"):
        model = ShiftViT("tiny_light", shift_pixels=2)
    unsigned = {name: tensor for name, tensor in model.state_dict().items() if name != "signature"}
    with pytest.warns(UserWarning, match="does not record its shift"):
        model.convert_checkpoint(unsigned)


def test_mmpretrains_swin_loads_and_computes_the_same():
    from mmpretrain.models.backbones import SwinTransformer as StockSwin

    arch = dict(embed_dims=8, depths=(2, 2, 2, 2), num_heads=(1, 2, 2, 4))
    peer, model, images = StockSwin(arch), SwinTransformer(arch), torch.randn(1, 3, 224, 224)
    peer.eval()
    model.load_state_dict(peer.state_dict())
    torch.testing.assert_close(model(images), peer(images), rtol=1e-4, atol=1e-4)
