import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from shiftvit_mm.models import VisionTransformer
from shiftvit_mm.ops.token_attention import attend
from shiftvit_mm.ops.token_merging import merge_tokens, size_bias


def merge_one_by_one(tokens, sizes, keys, count):
    even, odd = range(2, len(tokens), 2), range(1, len(tokens), 2)

    def cosine(a, b):
        return F.cosine_similarity(keys[a], keys[b], dim=0).item()

    partner = {a: max(odd, key=lambda b: cosine(a, b)) for a in even}
    merged = sorted(even, key=lambda a: -cosine(a, partner[a]))[:count]
    groups = [[0], *([a] for a in even if a not in merged)]
    groups += [[b, *(a for a in merged if partner[a] == b)] for b in odd]
    totals = torch.stack([sizes[group].sum(0) for group in groups])
    return torch.stack([(tokens[g] * sizes[g]).sum(0) for g in groups]) / totals, totals


@given(length=st.integers(3, 14), count=st.integers(1, 9), seed=st.integers(0, 99))
def test_merging_equals_a_plain_loop(length, count, seed):
    torch.manual_seed(seed)
    tokens, keys = torch.randn(2, 3, length, 5)
    sizes = torch.randint(1, 5, (3, length, 1)).float()
    merged, merged_sizes = merge_tokens(tokens, sizes, keys, count)
    for image in range(3):
        expected = merge_one_by_one(tokens[image], sizes[image], keys[image], count)
        torch.testing.assert_close((merged[image], merged_sizes[image]), expected)


def test_nothing_merges_without_a_pair_beside_the_class_token():
    tokens = torch.randn(1, 2, 4)
    assert merge_tokens(tokens, None, tokens, 3) == (tokens, None)


def test_size_bias_makes_a_token_count_as_its_copies():
    query, key, value = torch.randn(3, 1, 2, 3, 4)
    copies = [0, 1, 1, 1, 2, 2]
    biased = attend(query, key, value, size_bias(torch.tensor([[[1.0], [3.0], [2.0]]])))
    torch.testing.assert_close(biased, attend(query, key[:, :, copies], value[:, :, copies], None))


def test_merging_equal_tokens_changes_nothing():
    arch = dict(embed_dims=16, depth=3, num_heads=2)
    whole = VisionTransformer(arch, 32, 8).eval()
    for parameter in whole.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    torch.nn.init.zeros_(whole.pos_embed)
    merging = VisionTransformer(arch, 32, 8, token_merging=dict(r=4)).eval()
    merging.load_state_dict(whole.state_dict())
    plain = torch.ones(1, 3, 32, 32)
    torch.testing.assert_close(merging(plain), whole(plain), atol=1e-5, rtol=0)


def test_only_blocks_with_attention_merge_and_start_counts_those():
    model = VisionTransformer(
        dict(embed_dims=8, depth=12, num_heads=1),
        removed_attention=(0, 1, 3),
        diluted_attention=(4, 6),
        token_merging=dict(r=24, start=1),
    )
    lengths = []
    for block in model.blocks:
        block.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    model(torch.randn(1, 3, 224, 224))[0].sum().backward()
    assert lengths == [197] * 6 + [173, 173, 149, 125, 101, 77]
    assert model.pos_embed.grad.isfinite().all()
