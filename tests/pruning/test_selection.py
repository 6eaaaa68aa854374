import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from shiftvit_mm.errors import UserError
from shiftvit_mm.models import ShiftViT, SwinTransformer, VisionTransformer
from shiftvit_mm.models.removable_attention import attention_blocks
from shiftvit_mm.pruning.analysis import RunningSpectrum, profile_blocks
from shiftvit_mm.pruning.entropy import RunningEntropy
from shiftvit_mm.pruning.selection import select_at_random, select_by_entropy

IMAGES = torch.randn(7, 3, 24, 32, generator=torch.Generator().manual_seed(0))


def perturbed(model):
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data.add_(0.2 * torch.randn_like(parameter))
    return model.eval()


def vit(**options):
    return perturbed(VisionTransformer(dict(embed_dims=16, depth=6, num_heads=2), 32, 8, **options))


def swin(**options):
    arch = dict(embed_dims=8, depths=(2, 4), num_heads=(1, 2))
    return perturbed(SwinTransformer(arch, window_size=4, out_indices=(0, 1), **options))


def select(model, count, images=IMAGES):
    return select_by_entropy(model, lambda: images.split(3), count, lambda model, x: model(x))


def direct_entropy(feature):
    return feature.double().transpose(0, 1).flatten(1).std(1, correction=0).log().sum().item()


@torch.no_grad()
def entropy_without(model, layers):
    """By zeroing the attention's output in a copy, on all images at once."""
    model = copy.deepcopy(model)
    for layer in layers:
        for parameter in list(attention_blocks(model).values())[layer].attn.proj.parameters():
            parameter.zero_()
    return sum(map(direct_entropy, model(IMAGES)))


@given(
    sizes=st.lists(st.integers(1, 6), min_size=2, max_size=5),
    shape=st.sampled_from([(4,), (3, 2, 5)]),
    offset=st.sampled_from([0.0, 1e6]),
)
def test_streamed_entropy_equals_the_direct_one(sizes, shape, offset):
    torch.manual_seed(sum(sizes))
    feature = torch.randn(sum(sizes), *shape, dtype=torch.float64) + offset
    stream = RunningEntropy()
    for batch in feature.split(sizes):
        stream.update(batch)
    assert stream.value == pytest.approx(direct_entropy(feature), abs=1e-7)


@pytest.mark.parametrize("build", [vit, swin])
@pytest.mark.parametrize("gone", [(), (1,)])
def test_selection_equals_brute_force(build, gone):
    model = build(removed_attention=gone)
    before = model(IMAGES)
    selection, whole, picked = select(model, 3), entropy_without(model, []), []
    for scores in selection.scores:
        layers = [layer for layer in range(6) if layer not in (*picked, *gone)]
        expected = {i: abs(entropy_without(model, [*picked, i]) - whole) for i in layers}
        assert scores == pytest.approx(expected, abs=1e-4)
        picked.append(min(expected, key=expected.get))
    assert selection.removed == picked
    assert torch.equal(model(IMAGES)[-1], before[-1])


def test_candidates_do_not_recompute_their_prefix():
    model, calls = vit(), []
    for index, block in enumerate(model.blocks):
        block.mlp.register_forward_hook(lambda *_, index=index: calls.append(index))
    select(model, 1, IMAGES[:3])
    assert [calls.count(index) for index in range(6)] == [2, 3, 4, 5, 6, 7]


def test_random_selection_follows_its_seed_and_avoids_removed_layers():
    model = vit(removed_attention=[2])
    picks = [select_at_random(model, 3, seed).removed for seed in (0, 0, 1, 2, 3, 4)]
    assert picks[0] == picks[1] != picks[2]
    assert {layer for pick in picks for layer in pick} == {0, 1, 3, 4, 5}


def test_impossible_selections_are_explained():
    for count in 0, 6:
        with pytest.raises(UserError, match="Give 1 to 5"):
            select(vit(), count)
    with pytest.raises(UserError, match="no entropy"):
        select(vit(), 1, IMAGES[:1])
    with pytest.raises(UserError, match="no attention"):
        select(ShiftViT(dict(embed_dims=12, depths=(1,), mlp_ratio=1, shift_div=12)), 1)


@pytest.mark.parametrize("cycles", [0, 2, 6])
def test_a_wave_shows_in_its_own_ring_only(cycles):
    wave = torch.cos(2 * torch.pi * cycles * torch.arange(14) / 14)
    spectrum = RunningSpectrum()
    spectrum.update(wave[None, :, None, None].expand(2, 14, 14, 3))
    assert [ring for ring, value in enumerate(spectrum.value) if value > 1e-5] == [cycles]
    assert spectrum.value[0] == pytest.approx(wave.mean().abs().item(), abs=1e-5)


@pytest.mark.parametrize("build", [vit, swin])
def test_profile_gives_each_layers_entropy_over_the_patches(build):
    model, seen = build(removed_attention=[0]), []
    blocks = profile_blocks(model, IMAGES.split(3))
    list(attention_blocks(model).values())[2].mlp.register_forward_hook(
        lambda _, __, output: seen.append(output)
    )
    model(IMAGES)
    patches = seen[0][:, 1:] if build is vit else seen[0]
    assert blocks[2].mlp_entropy == pytest.approx(direct_entropy(patches.movedim(-1, 1)), abs=1e-4)
    assert [block.attention_entropy is None for block in blocks] == [True] + [False] * 5
    assert all(block.spectrum[0] > 0 for block in blocks)
