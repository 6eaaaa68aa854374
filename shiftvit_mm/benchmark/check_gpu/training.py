"""Whether a short training run goes the same way with the kernels as without."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .compare import DTYPES, Verdict, autocast, build, draw_images
from .plan import Plan

_WINDOWS = 10
_CONTROLS = 2
_LEAST_GAP = 0.05  # Of the reference's fall in loss.


def check_training(plan: Plan) -> Verdict:
    """From the same weights and batches, the losses must fall together.

    Training magnifies any rounding. Controls, which are plain runs too, show by how much.
    """
    curves = {impl: _train(plan, impl) for impl in ("fused", "reference")}
    curves |= {f"control {n}": _train(plan, "reference", n) for n in range(1, _CONTROLS + 1)}
    fused, *plain = curves.values()
    losses = {name: curve.nan_to_num(-1, -1).tolist() for name, curve in curves.items()}
    return judge_losses(fused, torch.stack(plain)) | dict(losses=losses)


def judge_losses(fused: Tensor, plain: Tensor) -> Verdict:
    """Window by window, allow twice as much as the plain runs have yet drifted apart.

    Args:
        fused: The loss of each step with the kernels.
        plain: A row of such losses for each plain run.
    """
    ours, theirs = (curves.unflatten(-1, (_WINDOWS, -1)).mean(-1) for curves in (fused, plain))
    start = plain[:, 0].mean()
    fall = start - theirs[:, -1].mean()
    drift = (theirs.amax(0) - theirs.amin(0)).cummax(0).values
    drift = torch.cat([drift[1:], drift[-1:]])  # An honest run may part from the rest a bit sooner.
    gaps, allowed = (ours - theirs.mean(0)).abs(), torch.maximum(2 * drift, _LEAST_GAP * fall)
    failed = [f"window {n + 1}" for n in range(_WINDOWS) if not gaps[n] < allowed[n]]
    if not fall > 0.1 * start:
        failed = ["the plain runs did not learn"]
    rows = torch.stack([gaps, allowed], 1).nan_to_num(-1, -1).tolist()
    return dict(passed=not failed, failed=failed, gaps_and_limits=rows)


def _train(plan: Plan, impl: str, control: int = 0) -> Tensor:
    """Every stage learns to give a fixed mixture of the colours beneath each of its pixels."""
    model = build(plan.archs[plan.arch], impl, plan.device)
    if control:
        _move_within_rounding(model, DTYPES[plan.dtype], seed=control)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1 / plan.training_steps)
    mixtures = [torch.randn(width, 3, 1, 1, device=plan.device) for width in model.out_channels]
    losses = []
    for _ in range(plan.training_steps):
        images = draw_images(plan.small_shape, plan.device)
        images += draw_images((len(images), 1, 1), plan.device)
        with autocast(plan.device, plan.dtype):
            outputs = model(images)
        targets = (
            F.conv2d(F.adaptive_avg_pool2d(images, output.shape[2:]), mixture) / 2
            for output, mixture in zip(outputs, mixtures, strict=True)
        )
        loss = torch.stack(
            [F.mse_loss(o.float(), t) for o, t in zip(outputs, targets, strict=True)]
        )
        optimizer.zero_grad()
        loss.mean().backward()
        optimizer.step()
        losses.append(loss.detach().mean())
    return torch.stack(losses)


def _move_within_rounding(model: nn.Module, dtype: torch.dtype, seed: int) -> None:
    """Change each weight by no more than rounding it to `dtype` could."""
    generator = torch.Generator().manual_seed(seed)  # The batches must stay the same.
    for parameter in model.parameters():
        noise = torch.rand(parameter.shape, generator=generator) - 0.5
        parameter.data.mul_(1 + torch.finfo(dtype).eps * noise.to(parameter))
