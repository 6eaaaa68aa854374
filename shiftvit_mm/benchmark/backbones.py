"""Time ShiftViT beside a naive implementation of it, Swin-T and ConvNeXt-T."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

from tqdm import tqdm

from ..errors import UserError, check_choices
from ..models.shiftvit import PRESETS
from ..ops.dispatch import select_device
from .candidates import COMPILED, DTYPES, OURS, Candidate, Case, available, parse_shape
from .isolation import time_isolated
from .machine import MatrixProduct, describe_machine
from .report import Report

_MATMUL = "matrix product"
_COLUMNS = {
    "ms": ("median ms", "{:.1f}"),
    "spread": ("spread", "{:.0%}"),
    "time_over_shiftvit": ("over shiftvit", "{:.2f}x"),
    "peak_mb": ("peak MB", "{:.0f}"),
    "activations_mb": ("activations MB", "{:.0f}"),
    "matrix_share": ("share of matrix rate", "{:.0%}"),
    "matrix_gflops": ("matrix GFLOP/s", "{:.0f}"),
}


def benchmark_backbones(
    *,
    archs: Sequence[str] = ("tiny",),
    shapes: Sequence[str] = ("8x224x224", "1x800x1344"),
    dtypes: Sequence[str] = tuple(DTYPES),
    models: Sequence[str] | None = None,
    train: bool = False,
    compile_peers: bool = False,
    rounds: int = 5,
    warmups: int = 1,
    device: str | None = None,
) -> Report:
    """Time backbones with random weights, for each combination of arch, shape and dtype.

    Args:
        archs: ShiftViT's presets, for it and its baseline. The other models are the T sizes.
        shapes: Input sizes, as BATCHxHEIGHTxWIDTH.
        dtypes: "fp32", or "bf16" under autocast.
        models: Names from `candidates.BUILDERS`. None times all that are installed.
        train: Whether to time the backward pass too.
        compile_peers: Whether to add each model that is not ours under `torch.compile`.
        rounds: The number of timed runs of each model.
        warmups: The number of untimed runs before those.
        device: "cpu" or "cuda". None is a GPU if there is one.

    Example:
        >>> print(benchmark_backbones(shapes=["2x512x512"], train=True).table())
    """
    names = list(dict.fromkeys(models or available()))
    check_choices("arch", archs, PRESETS)
    check_choices("dtype", dtypes, DTYPES)
    check_choices("model", names, available(), " timm's need `pip install timm`.")
    check_choices("device", [device or "cpu"], ("cuda", "cpu"))
    target = select_device(device)
    if compile_peers:
        if warmups < 1:
            raise UserError("Compiling needs a warm-up, or its time would count. Give --warmups 1.")
        names += [name + COMPILED for name in names if name not in OURS]
    settings = product(archs, map(parse_shape, shapes), dtypes)
    cases = [Case(*setting, train, target) for setting in settings]
    progress = tqdm(cases, unit="case", disable=None, leave=False)
    rows = [row for case in progress for row in _run_case(case, names, rounds, warmups)]
    return Report(describe_machine(target), rows, _COLUMNS)


def _run_case(case: Case, names: Sequence[str], rounds: int, warmups: int) -> list[dict[str, Any]]:
    builders: dict[str, Any] = {name: partial(Candidate, name, case) for name in names}
    builders[_MATMUL] = partial(MatrixProduct, case.device, DTYPES[case.dtype])
    with time_isolated(builders, rounds, warmups) as (timings, calls):
        matrix_rate = calls[_MATMUL]("flops") / timings.pop(_MATMUL).median
        costs = {name: calls[name]("measure") for name in names}
    ours = timings.get("shiftvit")
    return [
        dict(
            timing.row(case, name),
            time_over_shiftvit=ours and timing.median / ours.median,
            peak_mb=costs[name]["peak"] / 1e6,
            activations_mb=costs[name]["kept"] and costs[name]["kept"] / 1e6,
            gflop=costs[name]["flops"] / 1e9,
            matrix_share=costs[name]["flops"] / timing.median / matrix_rate,
            matrix_gflops=matrix_rate / 1e9,
        )
        for name, timing in timings.items()
    ]
