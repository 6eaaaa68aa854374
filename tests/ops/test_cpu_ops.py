from itertools import product
from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from shiftvit_mm.ops import maps
from shiftvit_mm.ops.cpu import matmul, memory, norm
from shiftvit_mm.ops.linear import linear


def error(found, exact):
    return (found.double() - exact).norm() / exact.norm()


def test_the_shift_moves_one_group_each_way():
    x = torch.arange(1.0, 5).view(1, 2, 2, 1).repeat(1, 1, 1, 5)
    left, right, up, down, rest = maps.shift(x, 1, 1).flatten(0, 2).t().tolist()
    assert (left, right, up, down) == ([2, 0, 4, 0], [0, 1, 0, 3], [3, 4, 0, 0], [0, 0, 1, 2])
    assert rest == [1, 2, 3, 4]


def test_this_torch_still_has_the_private_operators():
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("oneDNN is used on x86 only")
    assert torch.float32 in matmul.onednn_dtypes()


@pytest.mark.parametrize("mkl_is_at_peak", [True, False])
def test_where_mkl_is_at_its_peak_only_fused_products_go_to_onednn(mkl_is_at_peak, monkeypatch):
    if not matmul.onednn_dtypes():
        pytest.skip("oneDNN is used on x86 only")
    monkeypatch.setattr(matmul, "_mkl_is_at_peak", lambda: mkl_is_at_peak)
    monkeypatch.setattr(matmul, "_CONVOLVE_FROM_MULTIPLIES", 0)
    monkeypatch.setattr(torch.ops, "mkldnn", onednn := Mock(wraps=torch.ops.mkldnn))
    x, weight = torch.randn(256, 8), torch.randn(8, 8)
    matmul.parameter_grads(matmul.linear(x, weight.t()), x)
    assert bool(onednn.mock_calls) != mkl_is_at_peak
    onednn.reset_mock()
    matmul.linear(x, weight, gelu=True)
    assert onednn.mock_calls


@pytest.mark.parametrize("onednn", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(1, 5, 3), (77, 8, 24), (1031, 130, 200), (1031, 200, 130)])
def test_products_match_the_public_operators(shape, dtype, onednn, monkeypatch):
    monkeypatch.setattr(matmul, "_mkl_is_at_peak", lambda: False)
    if not onednn:
        monkeypatch.setattr(matmul, "onednn_dtypes", frozenset)
    rows, inputs, outputs = shape
    torch.manual_seed(0)
    sizes = [(rows, inputs), (outputs, inputs), (outputs,), (rows, outputs)]
    x, weight, bias, other = tensors = [torch.randn(size).to(dtype) for size in sizes]

    def plain(x, weight, bias, other):
        y = F.linear(x, weight, bias)
        return y, F.gelu(y), other + y, other.t() @ x, other.sum(0)

    total = other.clone()
    matmul.add_linear(total, x, weight, bias)
    found = [matmul.linear(x, weight, bias, gelu) for gelu in (False, True)]
    found += [total, *matmul.parameter_grads(other, x)]
    exact = plain(*(tensor.double() for tensor in tensors))
    for ours, theirs, truth in zip(found, plain(*tensors), exact, strict=True):
        if dtype == torch.bfloat16:
            assert error(ours, truth) <= 2 * error(theirs, truth)
        else:  # oneDNN adds in sequence, so its rounding grows as the root of the sum's length.
            assert error(ours, truth) < max(shape) ** 0.5 * torch.finfo(dtype).eps


@pytest.mark.parametrize("rows", [0, 3, 700])
def test_linear_has_first_and_second_derivatives(rows):
    torch.manual_seed(0)
    inputs = [torch.randn(size, requires_grad=True) for size in [(2, rows, 128), (96, 128), (96,)]]

    def derivatives(function):
        loss = function(*inputs).relu_().square().mean()
        first = torch.autograd.grad(loss, inputs, retain_graph=True)
        (slope,) = torch.autograd.grad(loss, inputs[0], create_graph=True)
        return first, torch.autograd.grad(slope.square().sum(), inputs[1])

    torch.testing.assert_close(derivatives(linear), derivatives(F.linear))


def test_linear_in_bfloat16_inference():
    torch.manual_seed(0)
    inputs = [torch.randn(size).bfloat16() for size in [(2, 700, 128), (96, 128), (96,)]]
    exact = F.linear(*(tensor.double() for tensor in inputs))
    assert error(linear(*inputs), exact) < 2 * error(F.linear(*inputs), exact)


@pytest.mark.parametrize("tile_bytes", [64, memory.TILE_BYTES])
def test_the_norm_is_group_norm_on_the_thinnest_maps(tile_bytes, monkeypatch):
    monkeypatch.setattr(memory, "TILE_BYTES", tile_bytes)
    torch.manual_seed(0)
    for count, height, width in product([1, 2], [1, 3], [1, 2]):
        sizes = [(count, 6, height, width), (6,), (6,)]
        x, *affine = leaves = [torch.randn(size).double().requires_grad_() for size in sizes]
        expected, grad = F.group_norm(x, 1, *affine), torch.randn_like(x)
        for function in (norm.image_norm, maps.image_norm):
            found = function(x.permute(0, 2, 3, 1), *affine, 1e-5).permute(0, 3, 1, 2)
            grads = [torch.autograd.grad(y, leaves, grad, True) for y in (found, expected)]
            torch.testing.assert_close((found, grads[0]), (expected, grads[1]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("mean", [0, 0.4, 0.9, 100, 1e4])
@pytest.mark.parametrize("tile_bytes", [2**16, memory.TILE_BYTES])
def test_the_norm_keeps_its_digits_under_a_large_mean(tile_bytes, mean, dtype, monkeypatch):
    monkeypatch.setattr(memory, "TILE_BYTES", tile_bytes)
    torch.manual_seed(0)
    x = (torch.randn(2, 24, 60, 60) * max(mean / 100, 1) + mean).to(dtype)
    weight, bias = torch.randn(2, 24)
    exact = F.group_norm(x.double(), 1, weight.double(), bias.double())
    found = norm.image_norm(x.permute(0, 2, 3, 1), weight, bias, 1e-5).permute(0, 3, 1, 2)
    plain = error(F.group_norm(x, 1, weight, bias), exact)
    assert error(found, exact) <= 2 * max(plain, torch.finfo(dtype).eps)


def test_the_norms_gradients_keep_their_digits_under_a_large_mean():
    torch.manual_seed(0)
    x, grad = torch.randn(2, 24, 60, 60) + 30, torch.randn(2, 24, 60, 60)
    leaves = [tensor.requires_grad_() for tensor in (x, torch.randn(24), torch.randn(24))]
    exact = torch.autograd.grad(
        F.group_norm(x.double(), 1, *(t.double() for t in leaves[1:])), leaves, grad
    )
    normed = norm.image_norm(x.permute(0, 2, 3, 1), *leaves[1:], 1e-5).permute(0, 3, 1, 2)
    for ours, truth in zip(torch.autograd.grad(normed, leaves, grad), exact, strict=True):
        assert error(ours, truth) < 1e-5


def test_a_block_is_reused_only_after_its_last_view_has_gone(monkeypatch):
    monkeypatch.setattr(memory, "_idle", {})
    shape = (2**10, 2**11)
    view = memory.empty(shape, torch.bfloat16)[0].detach()
    address, other = view.data_ptr(), memory.empty(shape, torch.bfloat16)
    assert address % 64 == 0 and other.data_ptr() != address
    del view
    assert len(memory._idle) == 1
    assert memory.empty(shape, torch.bfloat16).data_ptr() == address


def test_idle_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(memory, "_idle", {})
    monkeypatch.setattr(memory, "_MAX_IDLE_BYTES", 2**24)
    [memory.empty((2**20,), torch.float32) for _ in range(8)]
    assert 2**23 < sum(block.size for block in memory._idle.values()) <= 2**24


@given(st.integers(1, 5000), st.integers(1, 2**24))
def test_spans_cover_the_range_once_and_fit_a_tile(count, size):
    parts = [range(count)[span] for span in memory.spans(count, size)]
    assert [index for part in parts for index in part] == list(range(count))
    assert all(len(part) == 1 or 0 < len(part) * size <= memory.TILE_BYTES for part in parts)
