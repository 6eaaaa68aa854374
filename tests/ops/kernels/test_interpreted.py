"""The kernels against the reference, in Triton's interpreter as `interpreter.py` mends it."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from shiftvit_mm.benchmark.check_gpu import compare, integration
from shiftvit_mm.benchmark.check_gpu.plan import REHEARSAL
from shiftvit_mm.benchmark.machine import saved_bytes
from shiftvit_mm.errors import UserError
from shiftvit_mm.models import ShiftViT
from shiftvit_mm.ops import dispatch, maps
from shiftvit_mm.ops.block_types import BlockWeights, ShiftSettings
from shiftvit_mm.ops.kernels import checks, operators, support

pytestmark = pytest.mark.interpreted
TOY = dict(embed_dims=24, depths=(2,), mlp_ratio=2, shift_div=12)


def fitted_gelu(x):
    square = (x * x).clamp(max=50)
    rate = 0.7975078843 + 0.0370056460 * square - 0.000351516789 * square**2
    return x / 2 * (1 + torch.tanh(x * rate))


def plain_blocks(x, blocks, keeps, s):
    """With the kernels' GELU, so that what is left of an error is rounding."""
    with mock.patch.object(F, "gelu", fitted_gelu):
        return checks.plain_blocks(x, blocks, keeps, s._replace(pixels=min(s.pixels, 99)))


def test_the_fitted_gelu_is_close_to_the_erf_form():
    x = torch.cat([torch.linspace(-12, 12, 48001), torch.tensor([-6e4, 6e4])]).double()
    ours, exact = (f(x.requires_grad_()) for f in (fitted_gelu, F.gelu))
    assert (ours - exact).abs().max() < 2.6e-5
    assert torch.autograd.grad((ours - exact).sum(), x)[0].abs().max() < 1.2e-4


def assert_exact(fused, plain, tensors):
    """In fp32, which only the interpreter multiplies exactly, one wrong element shows."""
    results = []
    for function, dtype in ((fused, torch.float32), (plain, torch.float64)):
        leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in tensors]
        torch.use_deterministic_algorithms(True)  # New tensors are then filled with NaN.
        try:
            out = function(*leaves)
            results.append([out, *torch.autograd.grad(out, leaves, compare.output_grad(out))])
        finally:
            torch.use_deterministic_algorithms(False)
    for found, exact in zip(*results, strict=True):
        torch.testing.assert_close(
            found.double(), exact, rtol=0, atol=2e-5 * exact.abs().max().item()
        )


def assert_blocks_exact(shape, hidden, group, pixels, depth=2):
    torch.manual_seed(0)
    count, channels = shape[0], shape[3]
    shapes = [
        (channels,),
        (channels,),
        (hidden, channels),
        (hidden,),
        (channels, hidden),
        (channels,),
    ]
    weights = [torch.randn(s) / (s[1] ** 0.5 if s[1:] else 1) for s in shapes * depth]
    keeps = [None, 1.5 * (torch.arange(count) != 1).view(-1, 1, 1, 1)][-depth:]

    def through(function):
        def run(x, *flat):
            blocks = [BlockWeights(*flat[i : i + 6]) for i in range(0, len(flat), 6)]
            return function(x, blocks, keeps, ShiftSettings(group, pixels, 1e-5))

        return run

    x = torch.randn(shape) + torch.randn(count, 1, 1, 1)
    assert_exact(through(operators.shift_blocks), through(plain_blocks), [x, *weights])


@pytest.mark.parametrize(
    "shape, hidden, group, pixels, depth",
    [
        ((2, 17, 16, 96), 40, 8, 1, 2),  # One kernel, and several bands per image.
        ((1, 1, 5, 128), 72, 32, 2, 1),  # Every channel moves.
        ((1, 3, 1, 192), 64, 16, 1, 2),
        ((2, 3, 43, 130), 130, 31, 1, 1),  # Two products, each with a part-filled tile.
        ((1, 5, 13, 768), 16, 64, 1, 1),  # Shorter bands.
        ((1, 2, 3, 8), 8, 1, 2**40, 1),
    ],
)
def test_every_element_of_both_passes(shape, hidden, group, pixels, depth):
    assert_blocks_exact(shape, hidden, group, pixels, depth)


def test_any_small_map_and_shift():
    @settings(max_examples=6, derandomize=True, deadline=None, database=None)
    @given(st.integers(1, 6), st.integers(1, 6), st.integers(5, 20), st.integers(0, 4))
    def check(height, width, channels, pixels):
        assert_blocks_exact((1, height, width, channels), 7, channels // 5, pixels, depth=1)

    check()


@pytest.mark.parametrize("shape", [(2, 5, 13, 130), (1, 1, 1, 4), (1, 33, 64, 2)])
def test_every_element_of_the_norm(shape):
    torch.manual_seed(0)
    tensors = [torch.randn(shape) + 3, torch.randn(shape[3]), torch.randn(shape[3])]
    fused, plain = (lambda *t, f=f: f.image_norm(*t, 1e-5) for f in (operators, maps))
    assert_exact(fused, plain, tensors)


def test_many_parts_are_added_before_the_kernel_that_reads_them():
    import triton.language as tl

    with (
        mock.patch("shiftvit_mm.ops.kernels.launch.MAX_PARTS", tl.constexpr(1)),
        mock.patch("shiftvit_mm.ops.kernels.sums.MAX_PARTS", tl.constexpr(1)),
        mock.patch("shiftvit_mm.ops.kernels.sums._LANES", tl.constexpr(1)),
    ):
        assert_blocks_exact((2, 3, 43, 8), 8, 1, 1)
        test_every_element_of_the_norm((2, 5, 13, 4))


def test_a_large_mean_costs_the_variance_no_digits():
    torch.manual_seed(0)
    x = torch.randn(1, 10, 20, 8) + 1e4
    x[0, 0, 0, 0] += 100  # One element would make a poor pivot.
    _, moments = operators.norm_op(x, torch.ones(8), torch.zeros(8), 0.0)
    exact = torch.stack([x.double().mean(), 1 / x.double().std(correction=0)])
    torch.testing.assert_close(moments[0].double(), exact, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    "dtype, width, options",
    [
        ("bf16", 96, dict(mean=30)),
        ("bf16", 24, dict(with_cp=True)),
        ("fp16", 96, dict(shift_pixels=2)),
        ("fp16", 24, dict(mean=200)),
    ],
)
def test_errors_under_autocast_stay_under_twice_pytorchs(dtype, width, options):
    torch.manual_seed(0)
    arch = TOY | dict(embed_dims=width, mlp_ratio=0.5)
    with mock.patch.object(operators, "blocks_op", wraps=operators.blocks_op) as operator:
        verdict = compare.judge_model(arch, torch.randn(2, 3, 21, 30), dtype, **options)
    assert operator.called
    assert verdict["passed"], verdict


def test_the_rule_holds_with_a_less_exact_tanh():
    """Ten times the largest error that has been published for a card's instruction, 1.1e-5."""
    from shiftvit_mm.ops.kernels import gelu

    torch.manual_seed(0)
    tanh = gelu.fast_tanh
    with mock.patch.object(gelu, "fast_tanh", lambda x: tanh(x) * (1 + 1.1e-4)):
        verdict = compare.judge_model(TOY, torch.randn(2, 3, 21, 30), "fp16")
    assert verdict["passed"], verdict


def one_block(channels, hidden_bias=0.0, fc2_weight=0.01):
    sizes = dict(norm_bias=(channels,), fc1_weight=(16, channels), fc2_bias=(channels,))
    block = BlockWeights(
        norm_weight=torch.ones(channels),
        fc1_bias=torch.full((16,), hidden_bias),
        fc2_weight=torch.full((channels, 16), fc2_weight),
        **{name: torch.randn(size) / 10 for name, size in sizes.items()},
    )
    return BlockWeights(*(tensor.requires_grad_() for tensor in block))


@pytest.mark.parametrize("channels", [8, 96])
@pytest.mark.parametrize("place", ["input", "hidden", "output"])
def test_an_overflow_in_float16_reaches_the_output(channels, place):
    """Inference looks for it there, and then runs the batch again in float32."""
    torch.manual_seed(0)
    x = torch.randn(2, 3, 3, channels)
    x[0, 1, 1, -1] = 1e5 if place == "input" else 0
    first = dict(input=(0.0, 0.01), hidden=(1e5, 1e-4), output=(1e3, 10.0))[place]
    blocks = [one_block(channels, *first), one_block(channels)]
    with torch.no_grad(), torch.autocast("cpu", torch.float16):
        x = operators.shift_blocks(x, blocks, [None] * 2, ShiftSettings(1, 1, 1e-5))
        x = operators.image_norm(x, *blocks[0][:2], 1e-5)
    assert not x[0].isfinite().any()
    assert x[1].isfinite().all() == (place == "input")


def test_a_constant_image_gives_finite_gradients():
    """Its scale is 1/sqrt(eps), under which the zeros that fill a last tile overflow."""
    torch.manual_seed(0)
    block = one_block(96)
    with torch.autocast("cpu", torch.float16):
        x = torch.full((1, 3, 3, 96), 3000.0)
        out = operators.shift_blocks(x, [block], [None], ShiftSettings(1, 0, 1e-5))
    out.backward(torch.full_like(out, 1e-3))
    assert all(tensor.isfinite().all() for tensor in (out, *(weight.grad for weight in block)))


def test_compiles_as_one_graph_that_holds_the_operators():
    verdict = integration.check_compile(REHEARSAL)
    assert verdict["passed"], verdict


def test_the_operators_keep_torchs_contracts():
    def leaf(*shape, dtype=torch.float32):
        return torch.randn(shape, dtype=dtype, requires_grad=True)

    half = torch.float16
    x = leaf(1, 8, 2, 3, dtype=half).permute(0, 2, 3, 1).detach().requires_grad_()
    weights = (leaf(1, 4, 8, dtype=half), leaf(1, 4), leaf(1, 8, 4, dtype=half), leaf(1, 8))
    torch.library.opcheck(operators.blocks_op, (x, *weights, torch.ones(1, 1), 2, 1, 1e-5, True))
    torch.library.opcheck(operators.norm_op, (x, leaf(8), leaf(8), 1e-5))


def test_the_kernels_are_the_default_where_they_can_run():
    x, weight = torch.zeros(1, 2, 2, 24).half(), torch.zeros(48, 24).half()

    def find(x):
        return dispatch.find_shift_blocks(x, weight, 2)

    assert find(x) is operators.shift_blocks
    assert dispatch.describe_kernels(x.device, torch.float16) == "Triton kernels"
    assert dispatch.describe_kernels(x.device, None) == "fused CPU blocks"
    assert find(x[:0]) is None
    assert find(x[:, :1, :1].expand(1, 1, 2**15, 24)) is None
    with FlopCounterMode(display=False):
        assert find(x) is None
    with mock.patch.object(support, "HAS_TRITON", False):
        assert dispatch.describe_kernels(x.device, torch.float16) == "plain PyTorch"


def test_fused_lets_float32_through_where_the_kernels_could_run():
    images = torch.randn(1, 3, 8, 8)
    fused, plain = (compare.build(TOY, impl, "cpu") for impl in ("fused", "reference"))
    with mock.patch.object(dispatch, "is_eager_cpu", return_value=False):  # As on a GPU.
        torch.testing.assert_close(fused(images), plain(images))
        with mock.patch.object(support, "HAS_TRITON", False), pytest.raises(UserError):
            fused(images)


def test_exports_hold_plain_operators():
    program = torch.export.export(
        ShiftViT(TOY, impl="fused").half(), (torch.randn(1, 3, 8, 8).half(),)
    )
    assert "shiftvit_mm." not in str(program.graph)


def test_what_the_kernels_cannot_do_raises():
    model = ShiftViT(TOY | dict(depths=(1,)), impl="fused").half()
    images = torch.randn(1, 3, 8, 8).half().requires_grad_()
    with pytest.raises(RuntimeError, match="impl='reference'"):
        torch.autograd.grad(model(images)[0].square().sum(), images, create_graph=True)
    with mock.patch.object(support, "HAS_TRITON", False), pytest.raises(UserError, match="Triton"):
        model(images)


def test_a_block_keeps_its_input_and_little_else_for_the_backward_pass():
    images, map_bytes = torch.randn(1, 3, 32, 64), 8 * 16 * 8 * 2

    def kept(depth):
        model = ShiftViT(
            dict(embed_dims=8, depths=(depth,), mlp_ratio=1, shift_div=4), impl="fused"
        )
        with torch.autocast("cpu", torch.float16):
            return saved_bytes(model, lambda: model(images))

    assert map_bytes < kept(2) - kept(1) < 1.5 * map_bytes
