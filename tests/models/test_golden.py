from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from shiftvit_mm.models import ShiftViT

GOLDEN = Path(__file__).parents[1] / "golden"
ARCH = dict(embed_dims=12, depths=(2, 2, 3, 2), mlp_ratio=2, shift_div=12)


def relative_error(found, expected):
    return ((found.double() - expected).abs().max() / expected.abs().max()).item()


@pytest.mark.parametrize("impl", ["auto", "reference"])
@pytest.mark.parametrize("with_grad", [False, True])
def test_matches_the_authors_implementation(impl, with_grad):
    source = GOLDEN / "weights.safetensors"
    weights, expected = load_file(source), load_file(GOLDEN / "expected.safetensors")
    model = ShiftViT(ARCH, impl=impl, init_cfg=dict(type="Pretrained", checkpoint=str(source)))
    model.init_weights()
    found = {}
    for index, stage in enumerate(model.layers):
        stage.register_forward_hook(
            lambda _, __, x, name=f"stage{index}": found.update({name: x.permute(0, 3, 1, 2)})
        )
    with torch.set_grad_enabled(with_grad):
        (found["stage3_normed"],) = model(expected.pop("input").float())
        pooled = found["stage3_normed"].mean((2, 3))
        found["logits"] = F.linear(
            pooled, *(weights[f"head.{n}"].float() for n in ("weight", "bias"))
        )
    if with_grad:
        F.cross_entropy(found["logits"], torch.tensor([3, 7])).backward()
        found |= {f"grad.{name}": value.grad for name, value in model.named_parameters()}
    for name, value in expected.items():
        if with_grad or not name.startswith("grad."):
            assert relative_error(found[name].reshape(value.shape), value) < 1e-5, name


@pytest.mark.parametrize(
    ("arch", "count"),
    [
        ("tiny_light", 19_608_328),
        ("tiny", 28_566_664),
        ("small_light", 33_796_360),
        ("small", 50_304_136),
        ("base_light", 59_708_776),
        ("base", 89_026_408),
    ],
)
def test_presets_have_the_published_parameter_counts(arch, count):
    with torch.device("meta"):
        model = ShiftViT(arch)
    head = (model.out_channels[-1] + 1) * 1000
    assert sum(parameter.numel() for parameter in model.parameters()) + head == count
