import pytest
import timm
import torch
from hub import hub_tensors
from mmdet.models.backbones import SwinTransformer as MmdetSwin
from timm.models.swin_transformer import SwinTransformer as TimmSwin

from shiftvit_mm.models import SwinTransformer

SMALL = dict(embed_dims=8, depths=(2, 2, 2, 2), num_heads=(1, 2, 2, 4))
ALL_STAGES = (0, 1, 2, 3)


def randomised(model):
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data.add_(torch.randn_like(parameter), alpha=0.1)
    model.eval()
    return model


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        assert (ours - theirs).abs().max() < 1e-4 * theirs.abs().max()


@pytest.mark.parametrize("with_grad", [False, True])
@pytest.mark.parametrize("size", [(1, 1), (28, 28), (61, 131), (117, 30)])
def test_matches_mmdet(size, with_grad):
    peer = randomised(MmdetSwin(**SMALL))
    model = SwinTransformer(SMALL, out_indices=ALL_STAGES, pad_small_map=True).eval()
    model.load_state_dict(peer.state_dict())
    images = torch.randn(2, 3, *size)
    with torch.set_grad_enabled(with_grad):
        assert_same(model(images), peer(images))


@torch.no_grad()
def test_matches_timm_where_the_last_map_is_one_window():
    peer = randomised(TimmSwin(embed_dim=8, depths=SMALL["depths"], num_heads=SMALL["num_heads"]))
    images = torch.randn(1, 3, 224, 224)
    expected = peer.forward_features(images).permute(0, 3, 1, 2)
    models = [SwinTransformer(SMALL, pad_small_map=pad).eval() for pad in (False, True)]
    for model in models:
        model.load_state_dict(peer.state_dict(), strict=False)
    assert_same(models[0](images), [expected])
    assert (models[1](images)[0] - expected).abs().max() > 0.01


@torch.no_grad()
def test_real_weights_match_timm_at_224_and_mmdet_at_an_odd_size():
    from mmdet.models.backbones.swin import swin_converter
    from timm.models.swin_transformer import checkpoint_filter_fn

    name = "swin_tiny_patch4_window7_224"
    tensors = hub_tensors(f"timm/{name}.ms_in1k")
    peer = timm.create_model(name).eval()
    peer.load_state_dict(checkpoint_filter_fn(tensors, peer))
    model = SwinTransformer(out_indices=ALL_STAGES).eval()
    model.load_state_dict(tensors, strict=False)
    torch.manual_seed(0)
    images = torch.randn(1, 3, 224, 224)
    assert_same(model(images)[-1:], [peer.forward_features(images).permute(0, 3, 1, 2)])

    peer = MmdetSwin()
    peer.eval()
    converted = swin_converter(model.state_dict())
    peer.load_state_dict({k.removeprefix("backbone."): v for k, v in converted.items()}, False)
    images = torch.randn(1, 3, 227, 253)
    assert_same(model(images), peer(images))


def test_transformers_layout_holds_the_same_weights_as_timms():
    with torch.device("meta"):
        model = SwinTransformer()
    ours = model.convert_checkpoint(hub_tensors("microsoft/swin-tiny-patch4-window7-224"))
    timms = model.convert_checkpoint(hub_tensors("timm/swin_tiny_patch4_window7_224.ms_in1k"))
    assert ours.keys() == timms.keys() >= {"head.fc.weight", "backbone.norm3.bias"}
    assert all(torch.equal(ours[name], timms[name]) for name in ours)
