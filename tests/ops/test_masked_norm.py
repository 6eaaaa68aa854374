"""Batch norm over the valid RoIs alone."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
from head_checks import assert_near
from torch import nn

from shiftvit_mm.ops.detection.masked_norm import masked_batch_norm


def trained(norm, x, weights, valid=None):
    """The valid outputs, the inputs' gradient, and the norm with its own gradients."""
    x = x.clone().requires_grad_()
    out = norm(x) if valid is None else masked_batch_norm(norm, valid, x)[valid]
    (out * weights).sum().backward()
    return out, x.grad, norm


@pytest.fixture
def data():
    torch.manual_seed(0)
    valid = torch.arange(40) % 3 > 0
    x = (torch.randn(40, 4, 3, 5) * 2 + 30).where(valid[:, None, None, None], 1e3)
    return x, valid, torch.randn(int(valid.sum()), 4, 3, 5)


@pytest.mark.parametrize(
    "options", [{}, dict(momentum=None), dict(affine=False, track_running_stats=False)]
)
def test_it_is_batch_norm_without_the_padding(data, options):
    x, valid, weights = data
    out, grad, norm = trained(nn.BatchNorm2d(4, **options), x, weights, valid)
    exact = nn.BatchNorm2d(4, **options).double()
    expected, expected_grad, exact = trained(exact, x[valid].double(), weights)
    assert_near([out, grad[valid]], [expected, expected_grad])
    assert not grad[~valid].any()
    assert_near(norm.state_dict(), exact.state_dict())
    assert_near([p.grad for p in norm.parameters()], [p.grad for p in exact.parameters()])


def test_no_valid_row_leaves_the_statistics_alone(data):
    x, valid, weights = data
    _, grad, norm = trained(nn.BatchNorm2d(4), x, weights[:0], torch.zeros_like(valid))
    assert not grad.any()
    assert (norm.running_mean == 0).all()
    assert (norm.running_var == 1).all()


def test_synchronised_norms_share_unequal_batches(data, monkeypatch):
    x, valid, weights = data
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    store, cut = dist.HashStore(), int(valid[:9].sum())

    def process(rank):
        norm = nn.SyncBatchNorm(4, process_group=dist.ProcessGroupGloo(store, rank, 2))
        own = (slice(9), slice(9, None))[rank]
        return trained(norm, x[own], (weights[:cut], weights[cut:])[rank], valid[own])

    with ThreadPoolExecutor(2) as threads:
        outs, grads, norms = zip(*threads.map(process, range(2)), strict=True)
    expected, expected_grad, exact = trained(nn.BatchNorm2d(4).double(), x[valid].double(), weights)
    assert_near([torch.cat(outs), torch.cat(grads)[valid]], [expected, expected_grad])
    assert_near(norms[0].weight.grad + norms[1].weight.grad, exact.weight.grad)
    assert_near(norms[1].state_dict(), exact.state_dict())
