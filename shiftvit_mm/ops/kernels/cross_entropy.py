"""Cross-entropy over upsampled logits, which exist only in registers.

A program owns a few columns of the pixels that lie between two rows of logits. It finds their loss
and what they add to the gradient of both rows. Even and odd rows take turns, so nothing is added
atomically.
"""

import triton
import triton.language as tl
from torch import Tensor

_TILE = 512  # One warp holds a pixel's classes, so its sums need no barrier.


def cross_entropy(
    logits: Tensor, labels: Tensor, down: tuple[Tensor, Tensor], across: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the summed loss, the count of correct pixels, and the (N, h, W, C) gradient.

    Args:
        logits: (N, h, w, C), contiguous and in float32.
        labels: (N, H, W), contiguous. A pixel of -1 is left out, and one past C makes the loss NaN.
        down: For each row of logits the first row of pixels past it, with H at the end, and for
            each row of pixels the share of the lower of its two rows of logits.
        across: For each column of pixels the left of its two columns of logits, and the other's
            share.
    """
    (batch, rows, columns, classes), (height, width) = logits.shape, labels.shape[1:]
    block = triton.next_power_of_2(classes)
    pixels = min(32, max(1, _TILE // block))
    spans = triton.cdiv(width, pixels)
    grad, sums = (
        logits.new_empty(batch, rows, width, classes),
        logits.new_empty(batch, rows, spans, 2),
    )
    for parity in range(min(2, rows)):
        upsampled_loss[spans, (rows + 1 - parity) // 2, batch](
            *(logits, labels, *down, *across, grad, sums, parity, rows, columns, height, width),
            CLASSES=classes,
            BLOCK=block,
            PIXELS=pixels,
            num_warps=1,
        )
    return sums[..., 0].sum(), sums[..., 1].long().sum(), grad


@triton.jit
def _widen(
    row: tl.tensor, left: tl.tensor, right: tl.tensor, share: tl.tensor, exists: tl.tensor
) -> tl.tensor:
    return (1 - share) * tl.load(row + left, exists, 0.0) + share * tl.load(
        row + right, exists, 0.0
    )


@triton.jit(do_not_specialize=["parity", "rows", "columns", "height", "width"])
def upsampled_loss(
    logits: tl.tensor,
    labels: tl.tensor,
    starts: tl.tensor,
    row_shares: tl.tensor,
    lefts: tl.tensor,
    column_shares: tl.tensor,
    grad: tl.tensor,
    sums: tl.tensor,
    parity: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CLASSES: tl.constexpr,
    BLOCK: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    row, image = 2 * tl.program_id(1) + parity, tl.program_id(2).to(tl.int64)
    x, label_of = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)[:, None], tl.arange(0, BLOCK)
    is_inside, is_class, has_lower = x < width, label_of[None, :] < CLASSES, row + 1 < rows
    exists = is_inside & is_class
    left, share = tl.load(lefts + x, is_inside, 0), tl.load(column_shares + x, is_inside, 0.0)
    right = tl.minimum(left + 1, columns - 1)
    source = logits + (image * rows + row) * columns * CLASSES + label_of[None, :]
    upper = _widen(source, left * CLASSES, right * CLASSES, share, exists)
    source += tl.where(has_lower, columns * CLASSES, 0)
    lower = _widen(source, left * CLASSES, right * CLASSES, share, exists)

    upper_grad, lower_grad = tl.zeros_like(upper), tl.zeros_like(upper)
    losses, hits = tl.zeros((PIXELS, 1), tl.float32), tl.zeros((PIXELS, 1), tl.float32)
    y, end = tl.load(starts + row), tl.load(starts + row + 1)
    while y < end:
        label = tl.load(labels + (image * height + y) * width + x, is_inside, -1).to(tl.int32)
        weight, is_label = (label >= 0).to(tl.float32), label_of[None, :] == label
        lowness = tl.load(row_shares + y)
        scores = tl.where(is_class, (1 - lowness) * upper + lowness * lower, -float("inf"))
        scores -= tl.max(scores, 1, keep_dims=True)
        margin = tl.sum(tl.where(is_label, scores, 0.0), 1, keep_dims=True)
        odds = tl.exp(scores)
        total = tl.sum(odds, 1, keep_dims=True)
        losses += tl.where(label < CLASSES, (tl.log(total) - margin) * weight, float("nan"))
        hits += tl.where(margin == 0, weight, 0.0)
        slope = odds * (weight / total) - is_label.to(tl.float32)
        upper_grad += (1 - lowness) * slope
        lower_grad += lowness * slope
        y += 1

    target = grad + ((image * rows + row) * width + x) * CLASSES + label_of[None, :]
    tl.store(target, upper_grad + tl.load(target, exists & (parity == 1), 0.0), exists)
    target, exists = target + width * CLASSES, exists & has_lower
    tl.store(target, lower_grad + tl.load(target, exists & (parity == 1), 0.0), exists)
    part = sums + ((image * rows + row) * tl.num_programs(0) + tl.program_id(0)) * 2
    tl.store(part, tl.sum(losses))
    tl.store(part + 1, tl.sum(hits))
