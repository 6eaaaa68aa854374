"""Instance masks on the card against the CPU's, and how often the host waits for them."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from hotcoco import mask as rle
from torch import Tensor

from ...engine.loops.graphs import waits_treated_as
from ...ops.detection.mask_targets import MaskRuns, mask_targets, plain_targets, targets_work
from ...utils.runs import Runs
from .compare import Verdict, all_of, autocast
from .plan import Plan

_Result = TypeVar("_Result")
_SIZE = (28, 28)


def check_masks(plan: Plan) -> Verdict:
    torch.manual_seed(0)
    return all_of({"targets": _check_targets(plan), "pasting": _check_pasting(plan)})


def _check_targets(plan: Plan) -> Verdict:
    """The kernel runs, agrees with plain PyTorch, repeats to the bit, and never waits."""
    canvas, count = plan.timed_shapes[-1][1:], 5 * plan.detections
    bitmaps = (_blobs(8, canvas) > 0.5).numpy()
    runs = MaskRuns(*map(torch.from_numpy, Runs.from_bitmaps(bitmaps)))
    objects, boxes = torch.randint(-1, len(bitmaps), (count,)), _boxes(count, canvas)
    expected = plain_targets(runs, objects, boxes, canvas, _SIZE)
    edges, offsets, objects, boxes = (each.to(plan.device) for each in (*runs, objects, boxes))
    pool = partial(mask_targets, MaskRuns(edges, offsets), objects, boxes, canvas, _SIZE)
    first = pool()
    with autocast(plan.device, plan.dtype):
        second, waits = _count_waits(pool, plan)
    error = (first.cpu() - expected).abs().max().item()
    is_sound = targets_work(boxes.device, *_SIZE) and torch.equal(first, second)
    return dict(passed=is_sound and error < 1e-5 and not waits, error=error, waits=waits)


def _check_pasting(plan: Plan) -> Verdict:
    """Only pixels within rounding of the threshold may differ from the CPU's."""
    from ...models.detection.mask_pasting import paste_bitmaps, paste_rles

    size = plan.photo_size
    masks, boxes = _blobs(plan.detections, _SIZE), _boxes(plan.detections, size)
    inputs = masks.to(plan.device), boxes.to(plan.device), size, 0.5
    found, waits = _count_waits(partial(paste_rles, *inputs), plan)
    least, most = (paste_rles(masks, boxes, size, 0.5 + slack) for slack in (1e-4, -1e-4))
    failed = [
        f"mask {n}"
        for n, bitmap in enumerate(paste_bitmaps(*inputs))
        if not (_is_within(least[n], found[n]) and _is_within(found[n], most[n]))
        or not np.array_equal(bitmap.T.contiguous().cpu(), rle.decode(found[n]).T)
    ]
    return dict(passed=not failed and waits <= 3, failed=failed, waits=waits)


def _blobs(count: int, size: tuple[int, int]) -> Tensor:
    return F.interpolate(4 * torch.randn(1, count, 5, 5), size, mode="bicubic")[0].sigmoid()


def _boxes(count: int, size: tuple[int, int]) -> Tensor:
    """Of all sizes, and some past the image's edges."""
    corners = (torch.rand(count, 2, 2) * 1.2 - 0.1).sort(1).values
    return (corners * torch.tensor(size[::-1])).flatten(1)


def _is_within(part: dict, whole: dict) -> bool:
    return rle.area(rle.merge([part, whole], intersect=True)) == rle.area(part)


def _count_waits(work: Callable[[], _Result], plan: Plan) -> tuple[_Result, int]:
    if plan.device != "cuda":
        return work(), 0
    with waits_treated_as("warn"), warnings.catch_warnings(record=True, action="always") as caught:
        result = work()
    return result, sum("synchronizing CUDA operation" in str(each.message) for each in caught)
