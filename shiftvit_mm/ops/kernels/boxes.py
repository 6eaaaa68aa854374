"""Boxes as tuples of x1, y1, x2 and y2, and their IoU, rounded at each step as PyTorch's is."""

import triton
import triton.language as tl

INFINITY = tl.constexpr(float("inf"))
# Launch with this: a fused multiply-add rounds once where the references round twice.
UNFUSED = dict(enable_fp_fusion=False)


@triton.jit
def load(first: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """A masked box is all zeros, and overlaps nothing."""
    x1, y1 = tl.load(first, mask, 0.0), tl.load(first + 1, mask, 0.0)
    return x1, y1, tl.load(first + 2, mask, 0.0), tl.load(first + 3, mask, 0.0)


@triton.jit
def area(box: tl.tuple) -> tl.tensor:
    return (box[2] - box[0]) * (box[3] - box[1])


@triton.jit
def iou(a: tl.tuple, b: tl.tuple, MIN_UNION: tl.constexpr) -> tl.tensor:
    width = tl.maximum(tl.minimum(a[2], b[2]) - tl.maximum(a[0], b[0]), 0.0)
    height = tl.maximum(tl.minimum(a[3], b[3]) - tl.maximum(a[1], b[1]), 0.0)
    shared = width * height
    union = area(a) + area(b) - shared
    if MIN_UNION is not None:
        union = tl.maximum(union, MIN_UNION)
    # Most pairs are apart, and a zero would send the exact division down its slow path.
    is_apart = shared == 0
    return tl.where(is_apart, 0.0, tl.div_rn(tl.where(is_apart, 1.0, shared), union))
