import contextlib
import dataclasses
import json
import math
import multiprocessing
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from shiftvit_mm.benchmark.check_gpu import compare, detectors, run, speed, training, workers
from shiftvit_mm.benchmark.check_gpu.compare import judge
from shiftvit_mm.benchmark.check_gpu.plan import FULL, REHEARSAL
from shiftvit_mm.cli import main

pytest.importorskip("triton")
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "ours, theirs, passed",
    [(0.19, 0.1, True), (0.21, 0.1, False), (math.nan, 0.1, False), (0.1, math.inf, False)],
)
def test_the_tolerance_rule(ours, theirs, passed):
    verdict = judge(*({"out": torch.ones(4) + error} for error in (ours, theirs, 0)))
    assert verdict["passed"] is passed
    json.dumps(verdict, allow_nan=False)


def test_a_goal_is_held_against_the_fastest_peer_and_needs_them_all():
    goal = speed._INFERENCE_GOALS[1]
    rows = {"fused": dict(ms=10), "mmdet-swin": dict(ms=50)}
    assert not speed._judge_goal(goal, rows, FULL)["passed"]
    for ms, passed in ((19, False), (20, True)):
        peer = {"timm-swin+compile": dict(ms=ms)}
        assert speed._judge_goal(goal, rows | peer, FULL)["passed"] is passed


def test_training_must_be_twice_as_fast_as_the_compiled_baseline():
    for ms, passed in ((19, False), (20, True)):
        rows = {"fused": dict(ms=10), "baseline+compile": dict(ms=ms)}
        assert speed._judge_goal(speed._TRAINING_GOALS[0], rows, FULL)["passed"] is passed


@pytest.mark.parametrize("shift", [0, 2])
def test_the_detectors_check_fails_on_misplaced_rois(shift, monkeypatch):
    from shiftvit_mm.models.detection import roi_extractor

    pool, offsets = roi_extractor.roi_align, torch.tensor([0, shift, 0, shift, 0])
    monkeypatch.setattr(roi_extractor, "roi_align", lambda x, r, *rest: pool(x, r + offsets, *rest))
    assert detectors.check_detectors(REHEARSAL)["passed"] is (shift == 0)


@pytest.mark.parametrize("fault", [None, "reversed", "lost"])
def test_the_training_check_fails_on_a_wrong_gradient(fault, monkeypatch):
    """The CPU's fused blocks stand in for the kernels."""

    def build(arch, impl, device):
        model = compare.build(arch, impl, device)
        if fault and impl == "fused":
            for name, parameter in model.named_parameters():
                if "fc2" in name if fault == "reversed" else "blocks" in name:
                    parameter.register_hook(torch.neg if fault == "reversed" else torch.zeros_like)
        return model

    monkeypatch.setattr(training, "build", build)
    plan = dataclasses.replace(REHEARSAL, dtypes=("bf16",), training_steps=20)
    verdict = training.check_training(plan)
    assert verdict["passed"] is (fault is None), verdict["gaps_and_limits"]
    reference, control = (verdict["losses"][name] for name in ("reference", "control 1"))
    assert control != reference
    assert control == pytest.approx(reference, rel=0.02)
    json.dumps(verdict, allow_nan=False)


@pytest.mark.parametrize(
    "plain_drift, window, gap, passed",
    [
        (0.1, 7, 0.17, True),
        (0.0, 7, 0.17, False),  # No control went as far.
        (0.1, 1, 0.17, False),  # The controls had not yet parted.
        (0.1, 7, 0.3, False),
        (0.1, 7, math.nan, False),
        (math.nan, 7, 0.0, False),
    ],
)
def test_a_run_may_drift_only_when_and_as_far_as_the_controls(plain_drift, window, gap, passed):
    fused, *plain = torch.linspace(1.5, 0.4, 10).repeat(4, 1)
    plain[1][5] += plain_drift
    fused[window] += gap
    assert training.judge_losses(fused, torch.stack(plain))["passed"] is passed


def test_a_model_is_timed_in_the_plans_precision(monkeypatch):
    monkeypatch.setattr(speed, "time_limit", contextlib.nullcontext)
    case = speed.SpeedCase("toy", (1, 16, 16), REHEARSAL.dtype, True, torch.device("cpu"))
    timed, seen = speed._TimedModel("reference", case, REHEARSAL, 0, 0), set()
    timed.model.register_forward_hook(lambda _, __, outputs: seen.add(outputs[0].dtype))
    assert timed.time() > 0
    assert timed.activations_mb() > 0
    assert seen == {torch.float16}


def test_the_time_limit_ends_a_process_that_hangs():
    def hang():
        with workers.time_limit(time.time() + 0.1):
            time.sleep(60)

    process = multiprocessing.get_context("fork").Process(target=hang)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGALRM


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_it_says_so_and_writes_nothing(tmp_path, capsys):
    assert main(["check_gpu", "--out", str(tmp_path / "gpu.json")]) == 1
    assert "--rehearse" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_what_time_leaves_undone_is_recorded_as_failed(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "REHEARSAL", dataclasses.replace(REHEARSAL, seconds=0))
    out = tmp_path / "gpu.json"
    assert main(["check_gpu", "--rehearse", "--out", str(out)]) == 1
    written = out.read_text()
    checks = json.loads(written)["checks"]
    assert {"errors, toy", "sanitizer", "large"} < set(checks)
    assert all(verdict["passed"] is False for verdict in checks.values())
    assert main(["check_gpu", "--rehearse", "--out", str(out)]) == 1
    assert out.read_text() == written


def test_a_rehearsal_passes(tmp_path):
    out = tmp_path / "gpu.json"
    command = [ROOT / "tools/check_gpu.py", "--rehearse", "--only", "large", "--out", out]
    subprocess.run([sys.executable, *command], check=True)
    report = json.loads(out.read_text())
    assert report["checks"]["large"]["passed"]


def test_importing_and_running_the_package_leaves_triton_alone():
    code = (
        "import sys, torch; from shiftvit_mm.models import ShiftViT; "
        "ShiftViT(dict(embed_dims=12, depths=[1]))(torch.zeros(1, 3, 8, 8)); "
        "print(*(name for name in sys.modules if 'triton' in name or 'ops.kernels' in name))"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "shiftvit_mm.ops.kernels.operators" in modules
    assert "triton" not in modules
