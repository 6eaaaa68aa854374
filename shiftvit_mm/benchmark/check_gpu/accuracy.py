"""Whether the kernels compute what the reference does."""

from typing import Any

import torch
from torch import Tensor, nn

from .compare import (
    DTYPES,
    Results,
    Verdict,
    all_of,
    autocast,
    build,
    collect,
    draw_images,
    judge,
    judge_model,
    output_grad,
)
from .plan import Plan

_LARGE_MEAN = 30


def check_errors(plan: Plan, arch: str) -> Verdict:
    # This mode fills new tensors with NaN, which exposes any element that is never written.
    torch.use_deterministic_algorithms(True, warn_only=True)
    images = draw_images(plan.small_shape, plan.device)
    return all_of(
        {
            f"{dtype}, mean {mean}": judge_model(plan.archs[arch], images, dtype, mean=mean)
            for dtype in plan.dtypes
            for mean in (0, _LARGE_MEAN)
        }
    )


def check_large_inputs(plan: Plan) -> Verdict:
    """A detector's input, and maps of over 2^31 elements in the narrowest and the widest stage."""
    images = draw_images(plan.timed_shapes[-1], plan.device)
    verdicts = {"large images": judge_model(plan.shallow_arch, images, plan.dtype)}
    for stage in (0, len(plan.shallow_arch["depths"]) - 1):
        torch.cuda.empty_cache()
        verdicts[f"huge batch, stage {stage + 1}"] = _judge_huge_batch(plan, stage)
    return all_of(verdicts)


def _judge_huge_batch(plan: Plan, stage: int) -> Verdict:
    """Images are independent, so the reference needs only the two that get a gradient."""

    def run(impl: str, x: Tensor, dtype: str | None) -> Results:
        # A hidden map as wide as the input passes the limit too, in half the memory.
        model = build({**plan.shallow_arch, "mlp_ratio": 1}, impl, plan.device)
        block, norm = model.layers[stage].blocks[0], model.get_submodule(f"norm{stage}")
        layers = nn.Sequential(block, norm)
        layers.to(torch.float32 if dtype else torch.float64)
        x = x.detach().requires_grad_()
        with autocast(plan.device, dtype):
            out = _ends(norm(model.layers[stage].run(x, [block])))
        out.backward(output_grad(out))
        return collect(layers, [out], _ends(x.grad))

    _, height, width = plan.small_shape
    shape = (height // 4, width // 4, plan.shallow_arch["embed_dims"] * 2**stage)
    # The last image lies wholly past the limit, and drop path keeps it as it keeps the second.
    count = (plan.huge_elements // torch.Size(shape).numel() + 2) // 3 * 3 + 2
    x = torch.randn(count, *shape, device=plan.device, dtype=DTYPES[plan.dtype])
    found, ends = run("fused", x, plan.dtype), _ends(x)
    verdict = judge(
        found, run("reference", ends, plan.dtype), run("reference", ends.double(), None)
    )
    return verdict | dict(elements=x.numel())


def _ends(batch: Any) -> Tensor:
    return batch[:: len(batch) - 1]
