"""Matching, NMS and RoIAlign at a detector's sizes: right, free of waits, and timed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor

from ...engine.loops.graphs import waits_treated_as
from ...ops.detection.matching import match_boxes, plain_match_boxes
from ...ops.detection.nms import nms, plain_nms
from ...ops.detection.random_boxes import random_boxes
from ...ops.detection.roi_align import roi_align
from ..timing import interleave, time_once
from .compare import DTYPES, Results, Verdict, all_of, judge, output_grad
from .plan import Plan

_STRIDES = (4, 8, 16, 32)


def check_boxes(plan: Plan) -> Verdict:
    """A kernel that fails its first-use check fails here too, since its fallback waits."""
    verdicts = {
        "matching": _judge_matching(plan),
        "NMS of proposals": _judge_nms(plan, problems=5, share=1, threshold=0.7),
        "NMS of classes": _judge_nms(plan, problems=plan.boxes.classes, share=0.01, threshold=0.5),
        "RoIAlign 7x7": _judge_roi_align(plan, 7, plan.boxes.rois, DTYPES[plan.dtype]),
        "RoIAlign 14x14": _judge_roi_align(plan, 14, plan.boxes.rois // 4, DTYPES[plan.dtypes[-1]]),
        "RoIAlign in float32": _judge_roi_align(plan, 7, plan.boxes.rois, torch.float32),
    }
    times = [f"{name}: {v['ms']:.2f} ms against {v['peer_ms']:.2f}" for name, v in verdicts.items()]
    verdict = all_of(verdicts | {"RoIAlign of a huge map": _judge_huge_map(plan)})
    return verdict | dict(
        note="; ".join([*(f"{name} failed" for name in verdict["failed"]), *times])
    )


def _race(plan: Plan, ours: Callable[[], Any], peer: Callable[[], Any]) -> tuple[Any, Verdict]:
    """Our result, from a run in which any wait raises, and the median times of both."""
    timers = dict(ms=partial(time_once, ours), peer_ms=partial(time_once, peer))
    times = {name: 1e3 * timing.median for name, timing in interleave(timers, plan.rounds).items()}
    if plan.device != "cuda":
        return ours(), times
    with waits_treated_as("error"):
        return ours(), times


def _judge_matching(plan: Plan) -> Verdict:
    images, count, side = plan.boxes.images, plan.boxes.anchors, plan.boxes.size[1]
    valid = (torch.arange(images * count) % 11 > 0).view(images, count)
    counts = torch.tensor([plan.boxes.objects, *range(images - 1)])
    objects_valid = torch.arange(plan.boxes.objects) < counts[:, None]
    inputs = [random_boxes((count,), side, 0), valid, random_boxes(objects_valid.shape, side, 1)]

    def on(device: str) -> tuple[Any, ...]:
        boxes, *rest = (tensor.to(device) for tensor in (*inputs, objects_valid))
        return boxes.expand(images, -1, -1), *rest, 0.3

    moved = on(plan.device)
    found, times = _race(plan, partial(match_boxes, *moved), partial(plain_match_boxes, *moved))
    pairs = zip(found, plain_match_boxes(*on("cpu")), strict=True)
    return times | dict(passed=all(torch.equal(ours.cpu(), exact) for ours, exact in pairs))


def _judge_nms(plan: Plan, problems: int, share: float, threshold: float) -> Verdict:
    """Each image has `problems`. With a `share` under 1, about that share of boxes is valid."""
    shape = plan.boxes.images * problems, plan.boxes.proposals
    lengths = torch.rand(shape[0], 1, generator=torch.Generator().manual_seed(0)) ** (1 / share - 1)
    inputs = (
        random_boxes(shape, plan.boxes.size[1], 0),
        torch.arange(shape[1]) + 1 <= lengths * shape[1],
    )
    boxes, valid = (tensor.to(plan.device) for tensor in inputs)
    # As mmdet does: one call for each image, with its problems moved apart.
    apart = boxes + 3 * plan.boxes.size[1] * torch.arange(shape[0]).to(boxes)[:, None, None]
    calls = [
        (b[v], torch.rand_like(b[v][:, 0]))
        for b, v in zip(apart.split(problems), valid.split(problems), strict=True)
    ]
    found, times = _race(
        plan,
        lambda: nms(boxes, valid, threshold),
        lambda: [torchvision.ops.nms(*call, threshold) for call in calls],
    )
    return times | dict(passed=torch.equal(found.cpu(), plain_nms(*inputs, threshold, None)))


def _torchvision_roi_align(
    maps: Sequence[Tensor], rois: Tensor, levels: Tensor, scales: list[float], bins: list[int]
) -> Tensor:
    """As mmdet does under autocast: a level at a time, on float32 NCHW copies."""
    wide = torch.promote_types(maps[0].dtype, torch.float32)
    out = rois.new_zeros((len(rois), maps[0].shape[3], *bins), dtype=wide)
    for level, (x, scale) in enumerate(zip(maps, scales, strict=True)):
        place, x = (levels == level).nonzero()[:, 0], x.permute(0, 3, 1, 2).to(wide).contiguous()
        out[place] = torchvision.ops.roi_align(x, rois[place].to(wide), bins, scale, 0, True)
    return out.permute(0, 2, 3, 1).to(maps[0].dtype)


def _both_passes(
    pool: Callable[..., Tensor], maps: Sequence[Tensor], grad: Tensor, *rest: Any
) -> list[Tensor]:
    leaves = [x.detach().requires_grad_() for x in maps]
    out = pool(leaves, *rest, [1 / stride for stride in _STRIDES[: len(maps)]], grad.shape[1:3])
    return [out.detach(), *torch.autograd.grad(out, leaves, grad.to(out.dtype))]


def _named(results: Sequence[Tensor]) -> Results:
    return {"output": results[0], "maps' grad": torch.cat([x.flatten() for x in results[1:]])}


def _judge_roi_align(plan: Plan, bins: int, per_image: int, dtype: torch.dtype) -> Verdict:
    images, channels, (height, width) = plan.boxes.images, plan.boxes.channels, plan.boxes.size
    torch.manual_seed(0)
    shapes = [(images, -(-height // stride), -(-width // stride), channels) for stride in _STRIDES]
    maps = [torch.randn(shape, device=plan.device, dtype=dtype) for shape in shapes]
    row = torch.arange(images * per_image)
    boxes = random_boxes((len(row),), height * 1.013, 0)  # No sample falls just on an edge.
    scale = (boxes[:, 2:] - boxes[:, :2]).prod(1).sqrt()
    levels = torch.bucketize(scale, torch.tensor([112.0, 224, 448])).where(row % 9 < 8, -1)
    rois = torch.cat([row[:, None] // per_image, boxes], 1)
    grad = output_grad(maps[0].new_empty(len(row), bins, bins, channels))
    rest = grad, rois.to(plan.device), levels.to(plan.device)
    ours, peer = (
        partial(_both_passes, f, maps, *rest) for f in (roi_align, _torchvision_roi_align)
    )
    found, times = _race(plan, ours, peer)
    exact = _both_passes(_torchvision_roi_align, [x.double() for x in maps], *rest)
    verdict = judge(_named(found), _named(peer()), _named(exact))
    repeats = all(map(torch.equal, found, ours()))
    return times | verdict | dict(passed=verdict["passed"] and repeats, repeats=repeats)


def _judge_huge_map(plan: Plan) -> Verdict:
    """The last image lies past 2^31 elements, and must give what it gives alone."""
    shape = (*(side // _STRIDES[0] for side in plan.boxes.size), plan.boxes.channels)
    images = plan.huge_elements // torch.Size(shape).numel() + 2
    x = torch.randn(images, *shape, device=plan.device, dtype=DTYPES[plan.dtype])
    rois = x.new_tensor([[0, 1, 1, shape[1], shape[0]]], dtype=torch.float32)
    grad, levels = output_grad(x.new_empty(1, 7, 7, shape[2])), rois[:, 0].long()
    alone = _both_passes(roi_align, [x[-1:]], grad, rois, levels)
    rois[:, 0] = images - 1
    out, x_grad = _both_passes(roi_align, [x], grad, rois, levels)
    is_same = torch.equal(out, alone[0]) and torch.equal(x_grad[-1:], alone[1])
    return dict(passed=is_same and not x_grad[:-1].any(), elements=x.numel())
