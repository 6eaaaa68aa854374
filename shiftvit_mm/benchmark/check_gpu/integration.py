"""Whether the kernels work under the rest of PyTorch."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from .compare import Results, Verdict, all_of, autocast, build, draw_images, judge_model, run_model
from .plan import Plan


def check_repeatable(plan: Plan) -> Verdict:
    """Two passes agree to the bit, and so does inference, which keeps nothing."""
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    model = build(plan.shallow_arch, "fused", plan.device)
    images = draw_images(plan.small_shape, plan.device)
    first, second = (run_model(model, images, plan.dtype) for _ in range(2))
    failed = [name for name in first if not torch.equal(first[name], second[name])]
    with torch.no_grad(), autocast(plan.device, plan.dtype):
        inferred = torch.cat([output.flatten().double() for output in model(images)])
    if not torch.equal(inferred, first["outputs"]):
        failed.append("inference")
    return dict(passed=not failed, failed=failed)


def check_with_cp(plan: Plan) -> Verdict:
    return _judge(plan, run_model, with_cp=True)


def check_compile(plan: Plan) -> Verdict:
    """One graph, which must hold our operators rather than the reference."""
    graphs: list[str] = []

    def record(graph: torch.fx.GraphModule, inputs: list[Tensor]) -> Any:
        graphs.append(graph.code)
        return graph.forward

    def run(model: nn.Module, images: Tensor, dtype: str) -> Results:
        run_model(model, images, dtype, torch.compile(model, backend=record, fullgraph=True))
        compiled = torch.compile(model, backend=plan.compiler, fullgraph=True)
        return run_model(model, images, dtype, compiled)

    errors = _judge(plan, run)
    is_fused = all(f"shiftvit_mm.{name}" in graphs[0] for name in ("shift_blocks", "image_norm"))
    return all_of({"errors": errors, "operators in the graph": dict(passed=is_fused)})


def check_ddp(plan: Plan) -> Verdict:
    """One process. A second step fails if the first left any gradient unreduced."""

    def run(model: nn.Module, images: Tensor, dtype: str) -> Results:
        wrapped = DistributedDataParallel(model)
        return [run_model(model, images, dtype, wrapped) for _ in range(2)][-1]

    with one_process_group(plan.device):
        return _judge(plan, run)


@contextmanager
def one_process_group(device: str) -> Iterator[None]:
    backend = dist.get_default_backend_for_device(device)
    with tempfile.TemporaryDirectory() as folder:
        dist.init_process_group(backend, f"file://{folder}/store", world_size=1, rank=0)
        try:
            yield
        finally:
            dist.destroy_process_group()


def check_cuda_graph(plan: Plan) -> Verdict:
    """Capture both passes on other images, and replay them on these."""

    def run(model: nn.Module, images: Tensor, dtype: str) -> Results:
        slot = torch.randn_like(images)
        step = partial(run_model, model, slot, dtype)
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step()  # Compiles and checks the kernels.
        with torch.cuda.graph(graph, stream=stream):
            results = step()
        slot.copy_(images)
        graph.replay()
        torch.cuda.synchronize()
        return results

    return _judge(plan, run) if plan.device == "cuda" else dict(passed=None, note="needs a GPU")


def _judge(plan: Plan, run: Callable[[nn.Module, Tensor, str], Results], **options: Any) -> Verdict:
    images = draw_images(plan.small_shape, plan.device)
    return judge_model(plan.shallow_arch, images, plan.dtype, run, **options)
