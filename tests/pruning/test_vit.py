import warnings

import pytest
import timm
import torch
from hub import hub_tensors
from hypothesis import given
from hypothesis import strategies as st

from shiftvit_mm.errors import UserError
from shiftvit_mm.models import SwinTransformer, VisionTransformer
from shiftvit_mm.models.removable_attention import attention_blocks, without_diluted_attention
from shiftvit_mm.ops.token_attention import attend

ARCH = dict(embed_dims=16, depth=4, num_heads=2)
IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def perturbed(model):
    """Default weights are so small that a wrong layer would hardly show."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data.add_(0.2 * torch.randn_like(parameter))
    model.eval()
    return model


def vit(**options):
    return VisionTransformer(ARCH, **{"img_size": 32, "patch_size": 8, **options}).eval()


def swin(**options):
    arch = dict(embed_dims=8, depths=(2, 2), num_heads=(1, 2))
    return SwinTransformer(arch, window_size=4, **options).eval()


def timm_vit(**options):
    sizes = dict(img_size=32, patch_size=8, embed_dim=16, depth=4, num_heads=2)
    return perturbed(timm.models.VisionTransformer(**sizes, **options))


both = pytest.mark.parametrize("build", [vit, swin])


@pytest.mark.parametrize(
    ("arch", "removed", "parameters"),
    [
        ("deit_base", (), 86_567_656),
        ("deit_base", (0, 1, 3, 4, 6), 74_748_136),
        ("deit_base", (0, 1, 3, 4, 6, 9), 72_384_232),
        ("deit_small", (), 22_050_664),
        ("deit_small", (0, 2, 4), 20_274_280),
        ("deit_small", (0, 2, 4, 6), 19_682_152),
        ("deit_tiny", (), 5_717_416),
        ("deit_tiny", (0, 2, 4), 5_271_592),
        ("deit_tiny", (0, 2, 4, 6), 5_122_984),
    ],
)
def test_parameter_counts_are_the_published_ones(arch, removed, parameters):
    with torch.device("meta"):
        model = VisionTransformer(arch, removed_attention=removed)
    head = (model.out_channels[0] + 1) * 1000
    assert sum(p.numel() for p in model.parameters()) + head == parameters


def test_public_weights_match_timm():
    repo = "timm/deit_tiny_patch16_224.fb_in1k"
    tensors = hub_tensors(repo)
    peer = timm.create_model("deit_tiny_patch16_224").eval()
    peer.load_state_dict(tensors)
    ours = VisionTransformer(init_cfg=dict(type="Pretrained", checkpoint=f"hf://{repo}")).eval()
    ours.init_weights()
    images = torch.nn.functional.interpolate(IMAGES[:1], size=224)
    with torch.no_grad():
        expected = peer.forward_features(images)[:, 0]
        torch.testing.assert_close(ours(images)[0], expected, atol=1e-4, rtol=0)


def test_gradients_match_timm():
    peer, ours = timm_vit(num_classes=0), vit()
    ours.load_state_dict(peer.state_dict())
    peer(IMAGES).square().sum().backward()
    ours(IMAGES)[0].square().sum().backward()
    torch.testing.assert_close(
        {name: p.grad for name, p in ours.named_parameters()},
        {name: p.grad for name, p in peer.named_parameters()},
        atol=1e-4,
        rtol=1e-4,
    )


@given(height=st.integers(1, 70), width=st.integers(1, 70))
def test_maps_match_timm_at_any_size(height, width):
    peer = timm_vit(num_classes=0, dynamic_img_size=True, dynamic_img_pad=True)
    ours = vit(out_type="featmap", out_indices=(1, 3))
    ours.load_state_dict(peer.state_dict())
    images = torch.randn(1, 3, height, width)
    with torch.no_grad():
        expected = peer.forward_intermediates(images, [1, 3], norm=True, intermediates_only=True)
        torch.testing.assert_close(list(ours(images)), expected, atol=1e-4, rtol=0)


def test_positions_resized_on_loading_equal_those_resized_on_the_way():
    small, large = perturbed(vit()), vit(img_size=48)
    large.load_state_dict(small.state_dict())
    images = torch.randn(1, 3, 48, 48)
    assert large.pos_embed.shape[1] == 37
    torch.testing.assert_close(large(images), small(images))


def test_loads_the_layout_of_mmpretrain():
    from mmpretrain.models import VisionTransformer as Peer

    arch = dict(embed_dims=16, num_layers=4, num_heads=2, feedforward_channels=64)
    peer, ours = perturbed(Peer(arch, img_size=32, patch_size=8)), vit()
    ours.load_state_dict({f"backbone.{name}": t for name, t in peer.state_dict().items()})
    torch.testing.assert_close(ours(IMAGES), peer(IMAGES), atol=1e-4, rtol=0)


def test_loads_the_layout_of_mmseg():
    from mmseg.models import VisionTransformer as Peer

    sizes = dict(img_size=32, patch_size=8, embed_dims=16, num_layers=4, num_heads=2)
    peer = perturbed(
        Peer(**sizes, patch_bias=True, final_norm=True, norm_cfg=dict(type="LN", eps=1e-6))
    )
    ours = vit(out_type="featmap")
    ours.load_state_dict(peer.state_dict())
    torch.testing.assert_close(ours(IMAGES), peer(IMAGES), atol=1e-4, rtol=0)


def test_dead_attention_without_a_record_is_dropped_aloud_and_doubles_the_shortcut():
    peer, ours = timm_vit(num_classes=0), vit(removed_attention=[0, 2])
    with pytest.warns(UserWarning, match=r"layers \[0, 2\]"):
        ours.load_state_dict(peer.state_dict())
    for layer in 0, 2:
        peer.blocks[layer].norm1 = torch.nn.Identity()
        peer.blocks[layer].attn.register_forward_hook(lambda _, inputs, __: inputs[0])
    torch.testing.assert_close(ours(IMAGES)[0], peer(IMAGES), atol=1e-4, rtol=0)


@both
@pytest.mark.parametrize("other", [(), (0,), (0, 1), (0, 2, 3)])
def test_slim_weights_refuse_a_model_with_other_layers(build, other):
    with pytest.raises(UserError, match=r"are \[0, 2\]"):
        slim = build(removed_attention=(0, 2)).state_dict()
        build(removed_attention=other).load_state_dict(slim, strict=False)


@both
@pytest.mark.parametrize("shortcut", [1.0, 2.0])
def test_slim_and_diluted_models_agree_at_zero_and_load_each_other(build, shortcut):
    diluted = perturbed(build(diluted_attention=(0, 3)))
    for name, scale in diluted.named_buffers():
        if name.endswith("shortcut_scale"):
            scale.fill_(shortcut)
    slim_tensors = without_diluted_attention(diluted.state_dict())
    assert slim_tensors.keys() == build(removed_attention=(0, 3)).state_dict().keys()
    for tensors in diluted.state_dict(), slim_tensors:
        for model in build(removed_attention=(0, 3)), build(diluted_attention=(0, 3)):
            with warnings.catch_warnings(action="error"):
                model.load_state_dict(tensors)
            assert torch.equal(model(IMAGES)[0], diluted(IMAGES)[0])


@both
def test_weights_saved_during_the_fade_refuse_slim_and_whole_models(build):
    diluted = build(diluted_attention=[1])
    list(attention_blocks(diluted).values())[1].attention_scale.fill_(0.1)
    with pytest.raises(UserError, match="still fading"):
        build(removed_attention=[1]).load_state_dict(diluted.state_dict())
    with pytest.raises(UserError, match=r"are \[1\]"):
        build().load_state_dict(diluted.state_dict())


@both
@pytest.mark.parametrize("with_cp", [False, True])
def test_every_parameter_gets_a_gradient(build, with_cp):
    model = build(removed_attention=[0], diluted_attention=[2], with_cp=with_cp).train()
    model(IMAGES)[0].sum().backward()
    assert [name for name, p in model.named_parameters() if p.grad is None] == []


@both
def test_doubling_does_not_overflow_half_precision(build):
    block = next(iter(attention_blocks(build(removed_attention=[0])).values()))
    assert block.add_attention(torch.full((1, 2, 8), 6e4).half(), None).isfinite().all()


def test_frozen_stages_count_blocks():
    def trainable(stages):
        model = vit(frozen_stages=stages).train()
        return {name[:8] for name, p in model.named_parameters() if p.requires_grad}

    assert trainable(3) == {"blocks.3", "norm.wei", "norm.bia"}
    assert trainable(4) == set()


@given(tokens=st.sampled_from([5, 30, 77]), biased=st.booleans(), spread=st.sampled_from([1, 3]))
def test_bfloat16_attention_errs_under_twice_as_much_as_torchs(tokens, biased, spread):
    torch.manual_seed(tokens)
    exact = spread * torch.randn(3, 5, 3, tokens, 64).double()
    bias = torch.randint(1, 9, (5, 1, 1, tokens)).double().log() * biased

    def fused(qkv, bias):
        attended = torch.nn.functional.scaled_dot_product_attention(*qkv, bias)
        return attended.transpose(1, 2).flatten(2)

    expected, low = fused(exact, bias), (exact.bfloat16(), bias.bfloat16())
    ours = attend(*low[0], low[1] if biased else None)
    assert (ours - expected).norm() < 2 * (fused(*low) - expected).norm()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(removed_attention=[4]), "from 0 to 3"),
        (dict(removed_attention=[-1]), "from 0 to 3"),
        (dict(removed_attention=2), "are lists"),
        (dict(removed_attention=[1], diluted_attention=[1]), "at most once"),
        (dict(token_merging=dict(r=2), out_type="featmap"), "no map"),
        (dict(token_merging=dict(r=-1)), "Give dict"),
        (dict(token_merging=dict(r=1, begin=1)), "Give dict"),
        (dict(token_merging=dict(r=1, start=3), removed_attention=[0]), "those 3 blocks"),
        (dict(out_type="map"), "cls_token or featmap"),
        (dict(img_size=(32, 32)), "one positive whole number"),
    ],
)
def test_bad_arguments_are_explained(options, message):
    with pytest.raises(UserError, match=message):
        vit(**options)


def test_layer_depths_count_blocks_from_one():
    names = ["pos_embed", "blocks.0.mlp.fc1.bias", "blocks.3.norm1.weight", "norm.bias"]
    assert [vit().get_layer_depth(name) for name in names] == [(0, 6), (1, 6), (4, 6), (5, 6)]


@both
def test_dilution_starts_from_the_whole_model(build):
    whole, diluted = perturbed(build()), build(diluted_attention=[1])
    with pytest.warns(UserWarning, match="removes the attention"):
        diluted.load_state_dict(whole.state_dict())
    block = list(attention_blocks(diluted).values())[1]
    block.shortcut_scale.fill_(1)
    block.attention_scale.fill_(1)
    torch.testing.assert_close(diluted(IMAGES), whole(IMAGES))
