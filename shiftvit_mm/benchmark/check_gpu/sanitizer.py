"""Run both passes under compute-sanitizer's memcheck, which starts this module as its program."""

import os
import shutil
import subprocess
import sys

import torch

from ...errors import UserError
from ...ops.detection.mask_targets import targets_work
from ...ops.detection.matching import matching_works
from ...ops.detection.nms import nms_works
from ...ops.detection.roi_align import roi_align_works
from .compare import DTYPES, Verdict, build, draw_images, run_model
from .plan import FULL, REHEARSAL, Plan

_OPTIONS = ("--error-exitcode=1", "--report-api-errors=no", "--padding=256")


def check_sanitizer(plan: Plan) -> Verdict:
    command = [sys.executable, "-m", __name__, plan.device]
    if plan.device == "cuda":
        tool = shutil.which("compute-sanitizer") or shutil.which(
            "/usr/local/cuda/bin/compute-sanitizer"
        )
        if not tool:
            raise UserError("compute-sanitizer is missing. Put the CUDA toolkit on the PATH.")
        command = [tool, *_OPTIONS, *command]
    # In the caching allocator's large blocks, an overrun would land in valid memory.
    environment = os.environ | {
        "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=plan.seconds / 2
    )
    output = (done.stdout + done.stderr)[-4000:]
    if plan.device != "cuda" and not done.returncode:
        return dict(passed=None, note="needs a GPU; its program ran")
    return dict(
        passed=not done.returncode and "ERROR SUMMARY: 0 errors" in done.stdout, output=output
    )


def _exercise(plan: Plan) -> None:
    model = build(plan.shallow_arch, "fused", plan.device)
    for shape in (plan.small_shape, (1, 4, 4)):
        run_model(model, draw_images(shape, plan.device), plan.dtype)["outputs"].cpu()
    device = torch.empty(0, device=plan.device).device
    targets_work(device, 28, 28)
    matching_works(device, True)
    nms_works(device)
    roi_align_works(device, DTYPES[plan.dtype], 2, plan.boxes.channels, 14, 14)


if __name__ == "__main__":
    _exercise(FULL if sys.argv[1] == FULL.device else REHEARSAL)
