"""IoUs of boxes whose first axis holds x1, y1, x2 and y2, so that each step is vectorised."""

from torch import Tensor


def area(corners: Tensor) -> Tensor:
    return (corners[2] - corners[0]).mul_(corners[3] - corners[1])


def iou(a: Tensor, b: Tensor, summed_areas: Tensor, min_union: float | None = None) -> Tensor:
    """Broadcast the IoU, rounded at each step as mmdet's and torchvision's are.

    Args:
        a: (4, ...) corners.
        b: The same.
        summed_areas: The area of `a` plus that of `b`. It is overwritten.
        min_union: Smaller unions are raised to this.
    """
    width, height = (
        a[i + 2].minimum(b[i + 2]).sub_(a[i].maximum(b[i])).clamp_(min=0) for i in (0, 1)
    )
    shared = width.mul_(height)
    union = summed_areas.sub_(shared)
    return shared.div_(union if min_union is None else union.clamp_(min=min_union))
