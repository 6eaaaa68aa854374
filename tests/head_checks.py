"""Comparisons shared by the tests of necks and heads."""

import copy

import torch

from shiftvit_mm.benchmark.stock import with_stock_heads
from shiftvit_mm.models.build import build_model
from shiftvit_mm.utils.config_files import load_config

_OUR_HEADS = tuple(f"shiftvit_mm.models.{name}" for name in ("detection", "segmentation", "head"))


def assert_near(actual, expected, tolerance=1e-5, name=""):
    """The error's norm, relative to the expected norm, through lists and dicts."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_near(actual[key], expected[key], tolerance, key)
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_near(*pair, tolerance, name)
    else:
        assert actual.shape == expected.shape, name
        error = (actual.double() - expected.double()).norm().item()
        assert error <= tolerance * expected.double().norm().item() + 1e-8, name


def with_gradients(function, *inputs):
    """The output, and the inputs' gradients for a fixed random weighting of it."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    output = function(*inputs)
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return output, *torch.autograd.grad(output, inputs, weights.to(output))


def losses_and_gradients(model, inputs, samples, dtype=None):
    torch.manual_seed(0)
    model.train().zero_grad()
    with torch.autocast("cpu", dtype, enabled=dtype is not None):
        losses = model(inputs, copy.deepcopy(samples), mode="loss")
    model.parse_losses(losses)[0].backward()
    return losses, {name: tensor.grad.clone() for name, tensor in model.named_parameters()}


def with_stock_twin(config, options=None):
    """A config's model, and the same weights in the library's own neck and heads."""
    cfg = load_config(config, options)
    torch.manual_seed(0)
    ours = build_model(cfg)
    ours.init_weights()
    stock = build_model(with_stock_heads(cfg))
    stock.load_state_dict(ours.state_dict())
    homes = {type(module).__module__ for module in stock.modules()}
    assert not any(home.startswith(_OUR_HEADS) for home in homes)
    assert any(type(module).__module__.startswith(_OUR_HEADS) for module in ours.modules())
    return ours.eval(), stock.eval()
