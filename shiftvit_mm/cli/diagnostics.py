"""Report what is installed, and try each piece that a run depends on."""

import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.metadata import packages_distributions
from importlib.util import find_spec

import torch

from ..compat.mmcv_ops import has_compiled_extension
from ..errors import UserError
from ..models import ShiftViT
from ..ops.dispatch import autocast, describe_kernels, inference_dtype, select_device
from ..tasks import TASKS
from ..version import __version__

_MODULES = ("torch", "torchvision", "numpy", "cv2", "mmengine", "mmcv", *(t.library for t in TASKS))


@dataclass(frozen=True)
class Finding:
    subject: str
    text: str
    is_fault: bool = False


def diagnose() -> Iterator[Finding]:
    yield Finding("shiftvit_mm", f"{__version__}, on Python {platform.python_version()}")
    owners = packages_distributions()
    checks: dict[str, Callable[[], str]] = {
        **{name: partial(_try_import, name, owners.get(name, [])) for name in _MODULES},
        "device": _describe_device,
        "NMS": _try_nms,
        "RoIAlign": _try_roi_align,
        "shift block": _try_shift_block,
    }
    for subject, check in checks.items():
        try:
            yield Finding(subject, check())
        except UserError as error:
            yield Finding(subject, str(error), is_fault=True)
        except Exception as error:  # Whatever breaks here is the finding.
            yield Finding(subject, f"{type(error).__name__}: {error}", is_fault=True)


def _try_import(name: str, distributions: list[str]) -> str:
    owners = sorted(set(distributions))
    if len(owners) > 1:
        raise UserError(
            f"{' and '.join(owners)} share these files, so changing either one damages the other. "
            f"Run `pip uninstall {' '.join(owners)}`, then install only the one that you want."
        )
    task = next((task for task in TASKS if task.library == name), None)
    if task and not find_spec(name):
        return f"not installed; only {task.name} needs it"
    version = import_module(name).__version__
    if task:
        import_module(f"{name}.models")
    return f"{version} ({owners[0]})" if owners and owners[0] != name else version


def _describe_device() -> str:
    if torch.cuda.is_available():
        return f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
    capability = torch.backends.cpu.get_cpu_capability()
    return f"{select_device()}, {torch.get_num_threads()} threads, {capability}"


def _op_source() -> str:
    return "works, from compiled mmcv" if has_compiled_extension() else "works, from torchvision"


def _try_nms() -> str:
    from mmcv.ops import nms

    boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 5], [8, 8, 9, 9]], device=select_device())
    kept = nms(boxes, boxes.new_tensor([0.5, 0.9, 0.1]), 0.5)[1]
    torch.testing.assert_close(kept.tolist(), [1, 2])
    return _op_source()


def _try_roi_align() -> str:
    from mmcv.ops import RoIAlign

    ramp = torch.arange(8.0, device=select_device()).repeat(1, 1, 8, 1)
    pooled = RoIAlign(2)(ramp, ramp.new_tensor([[0, 1, 1, 5, 5]]))
    torch.testing.assert_close(pooled.flatten().tolist(), [1.5, 3.5, 1.5, 3.5])
    return _op_source()


def _try_shift_block() -> str:
    device = select_device()
    arch = dict(embed_dims=96, depths=(2,))
    models = {impl: ShiftViT(arch, impl=impl).to(device) for impl in ("reference", "auto")}
    models["auto"].load_state_dict(models["reference"].state_dict())
    images = torch.randn(2, 3, 36, 44, device=device)
    with torch.no_grad():
        exact = models["reference"](images)[0]
        with autocast(device, inference_dtype(device, amp=True)):
            errors = [(models[impl](images)[0] - exact).norm() for impl in ("auto", "reference")]
    if not errors[0] <= 2 * errors[1]:
        raise UserError("The default block departs from the reference. Set impl='reference'.")
    path = describe_kernels(device, inference_dtype(device, amp=True))
    return f"{path}, and it matches the reference"
