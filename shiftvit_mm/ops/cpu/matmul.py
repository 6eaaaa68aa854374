"""Products of contiguous matrices through oneDNN where it is faster, and else public operators.

In fp32 `F.linear` goes to MKL, which reaches under half of oneDNN's rate on AMD processors with
AVX-512. With AVX2 it is at the peak rate, and needs no transposed copies for a backward pass.
oneDNN packs the weights within each call. A packed copy that outlived the call could go stale,
since `.data` and fused optimizers change a parameter without a trace.
"""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

# A 1x1 convolution is the fastest form, and the only one that adds to a tensor in place. Below
# these sizes its set-up takes longer than it saves.
_CONVOLVE_FROM_ROWS = 256
_CONVOLVE_FROM_MULTIPLIES = 2**24
_POINTWISE = ([0, 0], [1, 1], [1, 1], 1)  # padding, stride, dilation, groups
_OPERATORS = ("_linear_pointwise", "_convolution_pointwise", "_convolution_pointwise_")


@cache
def onednn_dtypes() -> frozenset[torch.dtype]:
    """The dtypes for which this build has the private operators, and this processor the kernels."""
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (on_x86 and all(hasattr(torch.ops.mkldnn, name) for name in _OPERATORS)):
        return frozenset()
    has_bfloat16 = torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return frozenset({torch.float32, torch.bfloat16} if has_bfloat16 else {torch.float32})


@cache
def _mkl_is_at_peak() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX2" and torch.backends.mkl.is_available()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
    if not _use_onednn(x, fuses=gelu and _worth_convolving(x, weight)):
        product = F.linear(x, weight, bias)
        return F.gelu(product) if gelu else product
    epilogue: tuple[str, list[float], str] = ("gelu" if gelu else "none", [], "none")
    bias = None if bias is None else bias.contiguous()
    if not _worth_convolving(x, weight):
        return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, *epilogue)
    image = torch.ops.mkldnn._convolution_pointwise.default(
        _as_image(x), weight.view(*weight.shape, 1, 1), bias, *_POINTWISE, *epilogue
    )
    return image.permute(0, 2, 3, 1).reshape(x.shape[0], -1)


def add_linear(out: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> None:
    """`out += linear(x, weight, bias)`."""
    if _use_onednn(x, fuses=True) and _worth_convolving(x, weight):
        operands = (_as_image(out), _as_image(x), weight.view(*weight.shape, 1, 1))
        torch.ops.mkldnn._convolution_pointwise_.binary(
            *operands, bias.contiguous(), *_POINTWISE, "add", 1.0, None, [], None
        )
    else:
        out.add_(linear(x, weight, bias))


def parameter_grads(grad: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of a linear layer's weight and bias."""
    rows, inputs = x.shape
    if x.dtype != torch.float32 or not _use_onednn(x):
        grad_weight = grad.t() @ x
    elif grad.shape[1] <= inputs or rows < 2 * inputs:  # Transpose as few numbers as possible.
        grad_weight = linear(_transposed(grad), x.t())
    else:
        grad_weight = _transposed(linear(_transposed(x), grad.t()))
    return grad_weight, grad.sum(0)


def _use_onednn(x: Tensor, fuses: bool = False) -> bool:
    """`fuses` says that oneDNN would spare a pass over the product."""
    if x.dtype == torch.float32 and not fuses and _mkl_is_at_peak():
        return False
    return x.dtype in onednn_dtypes() and bool(torch.backends.mkldnn.enabled)


def _worth_convolving(x: Tensor, weight: Tensor) -> bool:
    rows = x.shape[0]
    is_large = rows >= _CONVOLVE_FROM_ROWS and rows * weight.numel() >= _CONVOLVE_FROM_MULTIPLIES
    return is_large and weight.is_contiguous()


def _as_image(x: Tensor) -> Tensor:
    """A matrix as a channels-last image of one row."""
    return x.view(1, 1, *x.shape).permute(0, 3, 1, 2)


def _transposed(x: Tensor) -> Tensor:
    # torch transposes a plain matrix on one thread, and a batch of one on all.
    return x.t()[None].contiguous()[0]
