"""The fast path against the reference, under the rule for low precision: its error against a
float64 result stays under twice plain PyTorch's own."""

import copy
import pickle
from unittest.mock import Mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from shiftvit_mm.benchmark.baseline import BaselineShiftViT
from shiftvit_mm.benchmark.machine import saved_bytes
from shiftvit_mm.errors import UserError
from shiftvit_mm.models import ShiftViT, SwinTransformer
from shiftvit_mm.ops.cpu import matmul, memory

ARCH = dict(embed_dims=24, depths=(2, 1, 2, 1), mlp_ratio=2, shift_div=12)
SWIN = dict(embed_dims=16, depths=(2, 2), num_heads=(1, 2))


def build(impl="auto", **options):
    torch.manual_seed(0)
    model = ShiftViT(ARCH, impl=impl, **{"out_indices": (0, 1, 2, 3)} | options)
    for parameter in model.parameters():
        parameter.data.add_(torch.randn_like(parameter), alpha=0.05)
    return model


def results(model, images, bf16=False, backward=True):
    """The outputs, then the gradients of the input and the parameters, as two long vectors."""
    images = images.to(next(model.parameters()).dtype, copy=True).requires_grad_(backward)
    torch.manual_seed(1)
    with torch.autocast("cpu", enabled=bf16), torch.set_grad_enabled(backward):
        outputs = torch.cat([output.flatten().double() for output in model(images)])
    if not backward:
        return [outputs]
    (outputs * torch.linspace(0, 999, len(outputs)).sin()).sum().backward()
    leaves = [images, *(p for p in model.parameters() if p.requires_grad)]
    return [outputs.detach(), torch.cat([leaf.grad.flatten().double() for leaf in leaves])]


def error(found, exact):
    return (found - exact).norm() / exact.norm()


@settings(max_examples=30)
@given(
    shape=st.tuples(st.integers(1, 3), st.just(3), st.integers(1, 90), st.integers(1, 90)),
    tile_bytes=st.sampled_from([2**13, 2**16, memory.TILE_BYTES]),
    bf16=st.booleans(),
    backward=st.booleans(),
    mean=st.sampled_from([0, 0, 3, 30]),
    options=st.fixed_dictionaries(
        dict(
            drop_path_rate=st.sampled_from([0, 0.5]),
            with_cp=st.booleans(),
            frozen_stages=st.integers(-1, 2),
            shift_pixels=st.integers(0, 2),
        )
    ),
)
def test_errors_stay_under_twice_the_references(shape, tile_bytes, bf16, backward, mean, options):
    reference, fused = build("reference", **options), build("fused", **options)
    for model in (reference, fused):
        model.patch_embed.norm.bias.data += mean
    images = torch.randn(shape) + mean
    exact = results(copy.deepcopy(reference).double(), images, backward=backward)
    with pytest.MonkeyPatch.context() as patch:
        # oneDNN's bf16 kernels for AMX can read past a row of 24 or 48 values, and return NaN.
        patch.setattr(torch.backends.mkldnn, "enabled", not bf16)
        plain = results(reference, images, bf16, backward)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "TILE_BYTES", tile_bytes)
        patch.setattr(matmul, "_CONVOLVE_FROM_MULTIPLIES", 0)
        found = results(fused, images, bf16, backward)
    for ours, theirs, truth in zip(found, plain, exact, strict=True):
        assert error(ours, truth) < 2 * error(theirs, truth)


@pytest.mark.parametrize("tile_bytes", [2**14, 2**17, memory.TILE_BYTES])
def test_every_gradient_is_exact_in_float64(tile_bytes, monkeypatch):
    monkeypatch.setattr(memory, "TILE_BYTES", tile_bytes)
    images = torch.randn(3, 3, 37, 50)
    found, exact = (
        results(build(impl, drop_path_rate=0.8).double(), images) for impl in ("fused", "reference")
    )
    torch.testing.assert_close(found, exact, rtol=1e-9, atol=1e-9)


def test_the_benchmarks_baseline_is_the_same_network():
    model, baseline = build(out_indices=(3,)), BaselineShiftViT(**ARCH)
    for ours, theirs in zip(model.parameters(), baseline.parameters(), strict=True):
        theirs.data = ours.data.reshape(theirs.shape)
    images = torch.randn(2, 3, 45, 70)
    torch.testing.assert_close(model(images)[0], baseline(images))


@pytest.mark.parametrize("grad", [False, True])
def test_inputs_and_earlier_outputs_are_never_overwritten(grad, monkeypatch):
    monkeypatch.setattr(memory, "_HUGE_PAGES_FROM", 1)
    model, seen = build("fused"), []
    for module in (model.patch_embed, *model.layers, model.layers[0].downsample, model.norm0):
        module.register_forward_hook(lambda _, x, y: seen.extend((t, t.clone()) for t in (*x, y)))
    with torch.set_grad_enabled(grad):
        for _ in range(2):
            outputs = model(torch.randn(2, 3, 40, 40))
    if grad:
        grads = [torch.ones_like(output) for output in outputs]
        seen.extend((tensor, tensor.clone()) for tensor in grads)
        torch.autograd.backward(outputs, grads)
    assert all(torch.equal(tensor, original) for tensor, original in seen)


def test_results_follow_every_kind_of_change_to_the_weights():
    model, images = build("fused"), torch.randn(2, 3, 128, 128)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, fused=True)

    def step():
        results(model.train(), images)
        optimizer.step()

    def swap():
        for parameter in model.parameters():
            parameter.data.mul_(0.9)

    previous = results(model.eval(), images, backward=False)[0]
    for change in (step, swap, step):
        change()
        reference = build("reference")
        reference.load_state_dict(model.state_dict())
        (found,), (fresh,) = (results(m.eval(), images, backward=False) for m in (model, reference))
        assert error(found, fresh) < 1e-5 < 0.01 < error(found, previous)
        previous = found


@pytest.mark.parametrize("make", [build, lambda: SwinTransformer(SWIN)])
def test_copies_and_pickles_compute_the_same(make):
    model, images = make().eval(), torch.randn(1, 3, 40, 40)
    with torch.inference_mode():
        expected = model(images)
    for clone in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        torch.testing.assert_close(clone(images), expected)


def test_training_keeps_little_more_than_half_of_the_baselines_activations():
    arch, images = dict(ARCH, depths=(6, 8, 18, 6)), torch.randn(2, 3, 64, 64)
    ours, theirs = (
        saved_bytes(m, lambda m=m: m(images)) for m in (ShiftViT(arch), BaselineShiftViT(**arch))
    )
    assert 0.4 < ours / theirs <= 0.55


def test_outputs_take_in_place_work_and_a_second_backward_pass(monkeypatch):
    monkeypatch.setattr(memory, "_HUGE_PAGES_FROM", 1)
    model = build("fused")
    loss = sum(output.relu_().sum() for output in model(torch.randn(1, 3, 32, 32)))
    first, second = (
        torch.autograd.grad(loss, list(model.parameters()), retain_graph=True) for _ in range(2)
    )
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_a_second_derivative_is_refused_and_not_dropped():
    images = torch.randn(1, 3, 8, 8, requires_grad=True)
    with pytest.raises(RuntimeError, match="impl='reference'"):
        torch.autograd.grad(build()(images)[-1].sum(), images, create_graph=True)


def test_hooks_and_flop_counters_see_every_block():
    model, images, calls = build(), torch.randn(1, 3, 32, 32), []
    totals = []
    for counted in (model, build("reference")):
        with FlopCounterMode(display=False) as counter:
            counted(images)
        totals.append(counter.get_total_flops())
    assert totals[0] == totals[1]
    model.layers[0].blocks[1].mlp.fc1.register_forward_hook(lambda *_: calls.append(1))
    with torch.no_grad():
        model(images)
    assert calls == [1]


@pytest.mark.parametrize(
    "options", [dict(act_cfg=dict(type="ReLU")), dict(norm_cfg=dict(type="BN"))]
)
def test_ablations_run_the_reference_and_fused_refuses_them(options):
    images = torch.randn(2, 3, 64, 64)
    found, expected = (results(build(impl, **options), images) for impl in ("auto", "reference"))
    assert error(found[0], expected[0]) < 1e-5
    assert error(found[0], results(build(), images)[0]) > 0.01
    with pytest.raises(UserError, match="impl='auto'"):
        build("fused", **options)(images)


def test_a_model_cast_to_bfloat16_trains():
    images = torch.randn(2, 3, 40, 40)
    exact = results(build("reference").double(), images)
    found, plain = (results(build(impl).bfloat16(), images) for impl in ("fused", "reference"))
    for ours, theirs, truth in zip(found, plain, exact, strict=True):
        assert error(ours, truth) < 2 * error(theirs, truth)


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("backward", [False, True])
def test_swins_fast_path_matches_plain_pytorch(bf16, backward, monkeypatch):
    monkeypatch.setattr(memory, "TILE_BYTES", 2**15)
    torch.manual_seed(0)
    model, images = SwinTransformer(SWIN), torch.randn(2, 3, 61, 75)
    for parameter in model.parameters():
        parameter.data.add_(torch.randn_like(parameter), alpha=0.2)
    products = Mock(wraps=matmul.linear)
    monkeypatch.setattr(matmul, "linear", products)
    found = results(copy.deepcopy(model), images, bf16, backward)
    # Training under autocast leaves the products to torch.
    assert products.called != (bf16 and backward)
    products.reset_mock()
    monkeypatch.setattr("shiftvit_mm.ops.modes.needs_plain_ops", lambda: True)
    exact = results(copy.deepcopy(model).double(), images, backward=backward)
    plain = results(model, images, bf16, backward)
    assert not products.called
    for ours, theirs, truth in zip(found, plain, exact, strict=True):
        assert error(ours, truth) < 2 * error(theirs, truth)
