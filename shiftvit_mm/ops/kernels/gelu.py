"""GELU through one tanh, which the cards compute in one instruction.

The polynomial is fitted to the erf form: values are within 2.6e-5 of it, and slopes within 1.2e-4.
Both functions take half of GELU's input, a factor that callers fold into their own constants.
"""

import triton
import triton.language as tl

from .intrinsics import fast_tanh

# With s = min(x², 50), the argument of tanh is x (a + b s + c s²). These are for x / 2.
_A = tl.constexpr(2 * 0.7975078843)
_B = tl.constexpr(8 * 0.0370056460)
_C = tl.constexpr(32 * -0.000351516789)
_LIMIT = tl.constexpr(50 / 4)


@triton.jit
def gelu(half: tl.tensor) -> tl.tensor:
    square = tl.minimum(half * half, _LIMIT)
    return half + half * fast_tanh(half * (_A + square * (_B + square * _C)))


@triton.jit
def gelu_and_slope(half: tl.tensor, factor: tl.tensor) -> tuple[tl.tensor, ...]:
    """GELU and its derivative, both times `factor`."""
    square = tl.minimum(half * half, _LIMIT)
    tanh = fast_tanh(half * (_A + square * (_B + square * _C)))
    twice_cdf = factor + factor * tanh
    rate = half * (0.5 * _A + square * (1.5 * _B + square * (2.5 * _C)))
    return half * twice_cdf, twice_cdf * (0.5 + (rate - rate * tanh))
