"""The rule for low precision: against float64, err less than twice as much as plain PyTorch."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from ...models import ShiftViT
from ...models.arguments import Config
from ...models.layers import DropPath

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
Results = dict[str, Tensor]
Verdict = dict[str, Any]
Forward = Callable[[Tensor], Sequence[Tensor]]


class _FixedDropPath(DropPath):
    """Drops every third image, since random draws would differ between dtypes."""

    def __init__(self, phase: int) -> None:
        super().__init__(1 / 3)
        self.phase = phase

    def draw(self, x: Tensor) -> Tensor:
        is_kept = (torch.arange(x.shape[0], device=x.device) + self.phase) % 3 > 0
        return 1.5 * is_kept.to(x.dtype).view(-1, 1, 1, 1)


def build(arch: Config, impl: str, device: str, mean: float = 0, **options: Any) -> ShiftViT:
    """The same model on every call, in which every parameter matters. `mean` offsets stage 1."""
    torch.manual_seed(0)
    with torch.device(device):
        model = ShiftViT(arch, out_indices=range(len(arch["depths"])), impl=impl, **options)
    for parameter in model.parameters():
        size = 0.1 if parameter.ndim == 1 else 0.5 * parameter[0].numel() ** -0.5
        parameter.data.add_(torch.randn_like(parameter), alpha=size)
    model.patch_embed.norm.get_parameter("bias").data.add_(mean)
    for stage in model.layers:
        for index, block in enumerate(stage.blocks):
            block.drop_path = _FixedDropPath(index + 1)
    return model


def autocast(device: str, dtype: str | None) -> AbstractContextManager[Any]:
    """Without the cache of cast weights, which a CUDA graph cannot hold."""
    return torch.autocast(device, DTYPES.get(dtype or ""), bool(dtype), cache_enabled=False)


def draw_images(shape: Sequence[int], device: str) -> Tensor:
    return torch.randn(shape[0], 3, *shape[1:], device=device)


def run_model(
    model: nn.Module, images: Tensor, dtype: str | None, forward: Forward | None = None
) -> Results:
    """The outputs, and the gradients of the images and of each kind of parameter."""
    model.zero_grad()
    images = images.detach().requires_grad_()
    with autocast(images.device.type, dtype):
        outputs = (model if forward is None else forward)(images)
    torch.autograd.backward(outputs, [output_grad(output) for output in outputs])
    return collect(model, outputs, images.grad)


def output_grad(like: Tensor) -> Tensor:
    """Values that depend on the shape alone, exact in every dtype, and too small to overflow."""
    wave = torch.arange(like.numel(), device=like.device, dtype=torch.float64).square().sin()
    return (wave * 64).round().div(1024).view(like.shape).to(like.dtype)


def collect(model: nn.Module, outputs: Sequence[Tensor], input_grad: Any) -> Results:
    groups = defaultdict(list, {"outputs": list(outputs), "input grad": [input_grad]})
    for name, parameter in model.named_parameters():
        groups[".".join(name.split(".")[-2:]) + " grad"].append(parameter.grad)
    return {
        name: torch.cat([tensor.detach().flatten().double() for tensor in tensors])
        for name, tensors in groups.items()
    }


def judge(found: Results, plain: Results, exact: Results) -> Verdict:
    """Apply the rule to each kind of result.

    Args:
        found: From the kernels.
        plain: From plain PyTorch at the same precision.
        exact: From plain PyTorch in float64.
    """
    errors = {
        name: [float((each[name] - truth).norm() / truth.norm()) for each in (found, plain)]
        for name, truth in exact.items()
    }
    # A reference that overflowed would excuse anything.
    failed = [
        name
        for name, (ours, theirs) in errors.items()
        if not (ours < 2 * theirs < math.inf or ours == theirs == 0)
    ]
    return dict(
        passed=not failed,
        failed=failed,
        errors_ours_and_pytorch={
            name: [error if math.isfinite(error) else None for error in pair]
            for name, pair in errors.items()
        },
    )


def judge_model(
    arch: Config,
    images: Tensor,
    dtype: str,
    run: Callable[[nn.Module, Tensor, str], Results] = run_model,
    **options: Any,
) -> Verdict:
    """Apply the rule to a whole ShiftViT.

    Args:
        arch: Its sizes.
        images: Its input, on the device to be checked.
        dtype: "bf16" or "fp16".
        run: How the fused model is run.
        options: Passed to `build`.
    """
    device = images.device.type
    reference = build(arch, "reference", device, **options)
    plain = run_model(reference, images, dtype)
    exact = run_model(reference.double(), images.double(), None)
    return judge(run(build(arch, "fused", device, **options), images, dtype), plain, exact)


def all_of(verdicts: Mapping[str, Verdict]) -> Verdict:
    failed = [name for name, verdict in verdicts.items() if not verdict["passed"]]
    return dict(passed=not failed, failed=failed, cases=dict(verdicts))
