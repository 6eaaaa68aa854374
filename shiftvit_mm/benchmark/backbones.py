"""Time ShiftViT beside its obvious form, Swin-T and ConvNeXt-T."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product
from typing import Any

import torch
from tqdm import tqdm

from ..errors import UserError, check_choices
from ..models.shiftvit import PRESETS
from .contenders import COMPILED, DTYPES, OURS, Case, Contender, available, parse_shape
from .isolation import isolated
from .machine import MatrixProduct, describe_machine
from .report import Report
from .timing import interleave

_CEILING = "matrix product"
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
    """`archs` are ShiftViT's presets, and apply to it and its baseline. The rest are T models."""
    names = list(dict.fromkeys(models or available()))
    check_choices("arch", archs, PRESETS)
    check_choices("dtype", dtypes, DTYPES)
    check_choices("model", names, available(), " timm's need `pip install timm`.")
    devices = ["cuda", "cpu"] if torch.cuda.is_available() else ["cpu"]
    check_choices("device", [device or devices[0]], devices)
    target = torch.device(device or devices[0])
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
    with ExitStack() as stack:
        calls = {name: stack.enter_context(isolated(Contender, name, case)) for name in names}
        ceiling = stack.enter_context(isolated(MatrixProduct, case.device, DTYPES[case.dtype]))
        timers = {
            name: partial(call, "time") for name, call in (calls | {_CEILING: ceiling}).items()
        }
        timings = interleave(timers, rounds, warmups)
        matrix_rate = ceiling("flops") / timings.pop(_CEILING).median
        costs = {name: call("measure") for name, call in calls.items()}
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
