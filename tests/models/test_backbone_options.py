from functools import partial

import pytest
import torch
from mmengine.registry import MODELS
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from shiftvit_mm.benchmark.machine import saved_bytes
from shiftvit_mm.errors import UserError
from shiftvit_mm.models import ShiftViT, SwinTransformer, VisionTransformer
from shiftvit_mm.models.layers import DropPath

ARCH = dict(embed_dims=12, depths=(1, 2, 1, 1), mlp_ratio=2, shift_div=12)
SWIN = dict(embed_dims=12, depths=(1, 2, 1, 1), num_heads=(1, 2, 2, 4))
VIT = dict(embed_dims=12, depth=5, num_heads=2)
with_vit = pytest.mark.parametrize(
    "build",
    [partial(ShiftViT, ARCH), partial(SwinTransformer, SWIN), partial(VisionTransformer, VIT)],
    ids=["shiftvit", "swin", "vit"],
)
each_backbone = pytest.mark.parametrize(
    "build", [partial(ShiftViT, ARCH), partial(SwinTransformer, SWIN)], ids=["shiftvit", "swin"]
)


@pytest.mark.parametrize("name", ["ShiftViT", "shiftvit_mm.ShiftViT"])
@pytest.mark.parametrize("scope", ["mmdet", "mmseg", "mmpretrain"])
def test_every_library_finds_the_backbone(scope, name):
    registry = __import__(f"{scope}.registry").registry.MODELS
    assert type(registry.build(dict(type=name, arch=ARCH))) is ShiftViT
    assert MODELS.get("SwinTransformer") is None


@each_backbone
def test_outputs_round_up_at_any_size(build):
    model = build(in_channels=1, patch_size=2, out_indices=(1, 3))
    shapes = [output.shape for output in model(torch.randn(2, 1, 17, 3))]
    assert shapes == [(2, 24, 5, 1), (2, 96, 2, 1)]
    assert model.out_channels == [24, 96]
    assert not hasattr(model, "norm0")


@each_backbone
def test_outputs_are_contiguous_for_a_compiled_mmcv(build, monkeypatch):
    monkeypatch.setattr("shiftvit_mm.models.hierarchical.has_compiled_extension", lambda: True)
    assert build()(torch.randn(1, 3, 64, 64))[0].is_contiguous()


@each_backbone
def test_stages_are_frozen_from_the_constructor_on(build):
    model = build(frozen_stages=1, out_indices=(0, 3))
    for _ in range(2):
        for name, parameter in model.named_parameters():
            frozen = name.startswith(("patch_embed", "layers.0", "norm0"))
            assert parameter.requires_grad != frozen, name
        assert model.layers[1].training and not model.layers[0].training
        model.train()


@with_vit
def test_stage_zero_is_the_stem_alone(build):
    frozen = [name for name, p in build(frozen_stages=0).named_parameters() if not p.requires_grad]
    assert {name.split(".")[0] for name in frozen} - {"cls_token", "pos_embed"} == {"patch_embed"}


@with_vit
def test_drop_path_rises_linearly_from_zero(build):
    rates = [m.rate for m in build(drop_path_rate=0.4).modules() if isinstance(m, DropPath)]
    assert rates == pytest.approx([0, 0.1, 0.2, 0.3, 0.4])


@with_vit
def test_gradient_checkpointing_keeps_fewer_activations(build):
    images = torch.randn(2, 3, 64, 64)
    models = build(with_cp=True), build()
    checkpointed, plain = (saved_bytes(model, partial(model, images)) for model in models)
    assert checkpointed < plain


def test_norm_eval_keeps_the_running_statistics():
    model = ShiftViT(ARCH, norm_cfg=dict(type="BN"), norm_eval=True)
    model(torch.randn(2, 3, 32, 32))
    assert not model.patch_embed.norm.running_mean.any()


@with_vit
def test_distributed_training_reaches_every_trainable_parameter(build, tmp_path):
    distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        options = dict(out_indices=(1, 2), frozen_stages=1, with_cp=True, drop_path_rate=0.9)
        model = DistributedDataParallel(build(**options))
        for _ in range(2):
            sum(output.square().sum() for output in model(torch.randn(1, 3, 32, 32))).backward()
    finally:
        distributed.destroy_process_group()
    assert all((p.grad is not None) == p.requires_grad for p in model.parameters())


@each_backbone
@pytest.mark.filterwarnings("ignore")
def test_one_trace_serves_every_size(build):
    model = build(out_indices=(0, 1, 3)).eval()
    traced = torch.jit.trace(model, torch.randn(1, 3, 64, 64), check_trace=False)
    for shape in [(2, 3, 37, 150), (1, 3, 130, 97), (1, 3, 5, 5)]:
        images = torch.randn(shape)
        torch.testing.assert_close(traced(images), model(images), rtol=1e-4, atol=1e-4)


@each_backbone
def test_compiles_as_one_graph(build):
    model, images = build(out_indices=(1,)), torch.randn(1, 3, 40, 70)
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(images), model(images), rtol=1e-4, atol=1e-4)


def test_layer_depths_rise_through_the_network():
    model = ShiftViT(ARCH)
    names = [
        "patch_embed.proj.bias",
        "layers.1.blocks.1.norm2.bias",
        "layers.1.downsample.x",
        "norm3",
    ]
    depths = [model.get_layer_depth(f"backbone.{name}", "backbone.") for name in names]
    assert depths == [(0, 7), (3, 7), (3, 7), (6, 7)]
    assert model.get_layer_depth("head.fc.weight", "backbone.") == (6, 7)


def test_a_fractional_shift_div_sets_the_share():
    model = ShiftViT(dict(embed_dims=96, depths=(1, 1), shift_div=9.6))
    assert [stage.blocks[0].group for stage in model.layers] == [10, 20]


def test_a_removed_attention_doubles_its_input_and_has_no_parameters():
    block, x = (
        SwinTransformer(SWIN, removed_attention=[2]).layers[1].blocks[1],
        torch.randn(1, 3, 3, 24),
    )
    torch.testing.assert_close(block(x), 2 * x + block.mlp(block.norm2(2 * x)))
    assert {name.split(".")[0] for name, _ in block.named_parameters()} == {"norm2", "mlp"}


@pytest.mark.parametrize(
    ("backbone", "options"),
    [
        (ShiftViT, dict(arch="huge")),
        (ShiftViT, dict(arch=dict(ARCH, depth=3))),
        (ShiftViT, dict(arch=dict(ARCH, shift_div=24))),
        (ShiftViT, dict(arch=dict(ARCH, depths=(1, 0)))),
        (ShiftViT, dict(out_indices=(3, 1))),
        (ShiftViT, dict(out_indices=(4,))),
        (ShiftViT, dict(frozen_stages=5)),
        (ShiftViT, dict(drop_path_rate=1)),
        (ShiftViT, dict(shift_pixels=-1)),
        (ShiftViT, dict(impl="fast")),
        (SwinTransformer, dict(arch=dict(SWIN, num_heads=(5, 1, 1, 1)))),
        (SwinTransformer, dict(arch=SWIN, removed_attention=[5])),
    ],
)
def test_bad_arguments_are_explained(backbone, options):
    with pytest.raises(UserError):
        backbone(**options)


def test_a_channels_last_image_is_explained():
    with pytest.raises(UserError, match=r"\(N, 3, H, W\)"):
        ShiftViT(ARCH)(torch.randn(1, 32, 32, 3))
