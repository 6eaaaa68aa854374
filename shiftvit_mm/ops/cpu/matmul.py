"""Matrix products through oneDNN, with public operators as the fallback.

In fp32 `F.linear` goes to MKL, which reaches under half of oneDNN's rate on AMD processors.
oneDNN reads unpacked weights within 5% of its best rate, so there is no packed copy to keep fresh.
"""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor


@cache
def onednn_dtypes() -> frozenset[torch.dtype]:
    """The dtypes for which this build has the private operator, and this processor the kernels."""
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (on_x86 and hasattr(torch.ops.mkldnn, "_linear_pointwise")):
        return frozenset()
    has_bfloat16 = torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return frozenset({torch.float32, torch.bfloat16} if has_bfloat16 else {torch.float32})


def _use_onednn(x: Tensor) -> bool:
    return x.dtype in onednn_dtypes() and torch.backends.mkldnn.enabled


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if _use_onednn(x):
        return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if _use_onednn(x):
        return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "gelu", [], "none")
    return F.gelu(F.linear(x, weight, bias))


def linear_add(x: Tensor, weight: Tensor, bias: Tensor, shortcut: Tensor) -> Tensor:
    if _use_onednn(x):
        return torch.ops.mkldnn._linear_pointwise.binary(x, shortcut, weight, bias, "add")
    return F.linear(x, weight, bias).add_(shortcut)


def parameter_grads(grad: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of a linear layer's weight and bias, from matrices with a row per pixel."""
    if x.dtype != torch.float32 or not _use_onednn(x):
        return grad.t() @ x, grad.sum(0)
    return VARIANT[0](grad, x)


def _cb(grad, x):
    as4 = lambda t: t.view(1, -1, 1, t.shape[1]).permute(0, 3, 1, 2)
    w = x.new_empty(grad.shape[1], x.shape[1], 1, 1)
    _, dw, db = torch.ops.aten.convolution_backward(
        as4(grad),
        as4(x),
        w,
        [grad.shape[1]],
        [1, 1],
        [0, 0],
        [1, 1],
        False,
        [0, 0],
        1,
        [False, True, True],
    )
    return dw.view(w.shape[:2]), db


def _l(grad, x):
    if grad.shape[1] <= x.shape[1] or x.shape[0] < 2 * x.shape[1]:
        return linear(grad.t()[None].contiguous()[0], x.t()), grad.sum(0)
    return linear(x.t()[None].contiguous()[0], grad.t()).t()[None].contiguous()[0], grad.sum(0)


def _ip(grad, x):
    return torch.mkldnn_linear_backward_weights(grad.to_mkldnn(), x.to_mkldnn(), x, True)


VARIANT = [_l]
