"""The kernel of mask targets, in Triton's interpreter and in its compiler."""

import dataclasses
import re
import runpy
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mask_checks import assert_halves_stay_halves, assert_random_targets_agree, both_targets

from shiftvit_mm.benchmark.check_gpu import masks as check_gpu
from shiftvit_mm.benchmark.check_gpu.plan import REHEARSAL
from shiftvit_mm.ops.detection import mask_targets as op
from shiftvit_mm.ops.kernels import guard

pytest.importorskip("triton")
kernels = import_module("shiftvit_mm.ops.kernels.mask_targets")
PASTING = "shiftvit_mm.models.detection.mask_pasting"
SIDES = st.integers(1, 14)


def only_the_kernel():
    return mock.patch.object(op, "takes_kernel", return_value=True)


@pytest.mark.interpreted
def test_targets_equal_roi_align_on_the_padded_bitmaps():
    @settings(max_examples=6, deadline=None, derandomize=True, database=None)
    @given(st.integers(0, 999), st.tuples(SIDES, SIDES), st.tuples(*[st.integers(1, 5)] * 2))
    def check(seed, canvas, size):
        assert_random_targets_agree(seed, canvas, size, count=6)

    with only_the_kernel():
        check()
        assert_random_targets_agree(3, (9, 11), (33, 40), count=4)  # Four tiles to a target.
        assert_halves_stay_halves()


@pytest.mark.interpreted
def test_rows_without_an_object_give_zeros_whatever_their_box():
    runs = op.MaskRuns(torch.tensor([[0, 0, 9, 9]]).int(), torch.tensor([0, 1, 1, 0, 1])[:3])
    boxes = torch.tensor([[torch.nan] * 4, [-torch.inf, 0, torch.inf, 9], [0, 0, 9, 9]])
    with only_the_kernel():
        assert not op.mask_targets(runs, torch.tensor([-1, 1, 3]), boxes, (9, 9), 4).any()
        assert op.mask_targets(runs, torch.zeros(0), boxes[:0], (9, 9), 4).shape == (0, 4, 4)


@pytest.mark.interpreted
def test_a_wrong_kernel_fails_its_check_and_plain_pytorch_takes_over():
    case = [np.eye(9)[None]], torch.tensor([0]), torch.tensor([[1.0, 0, 8, 7]]), (9, 9), (3, 3)
    right = kernels.mask_targets
    with (
        mock.patch.dict(guard._passed),
        mock.patch.object(kernels, "mask_targets", lambda *arguments: right(*arguments) * 0.999),
        pytest.warns(UserWarning, match="mask targets failed a check"),
    ):
        torch.testing.assert_close(*both_targets(*case))
    assert op.targets_work(torch.device("cpu"), 3, 3)


@pytest.mark.interpreted
def test_check_gpu_passes_the_kernel_and_fails_one_that_is_off():
    plan = dataclasses.replace(REHEARSAL, timed_shapes=((1, 8, 8),), detections=1)
    assert check_gpu._check_targets(plan)["passed"]
    right = kernels.mask_targets
    with mock.patch.object(kernels, "mask_targets", lambda *arguments: right(*arguments) + 1e-4):
        assert not check_gpu._check_targets(plan)["passed"]


def test_check_gpu_passes_pasting_and_fails_masks_that_are_off():
    assert check_gpu._check_pasting(REHEARSAL)["passed"]
    with mock.patch(f"{PASTING}.draw_crossings", return_value=torch.ones(2, 40, 80).bool()):
        assert check_gpu._check_pasting(REHEARSAL)["failed"] == ["mask 0", "mask 1"]


def test_it_compiles_once_for_every_batch_and_canvas():
    script = runpy.run_path(Path(__file__).parents[3] / "benchmarks/compile_kernels.py")

    def work():
        for count, side in [(1, 1), (16, 800), (333, 1333)]:
            runs = torch.empty(count, 4, dtype=torch.int32), torch.empty(count + 1).long()
            rois = torch.empty(2 * count).long()[count:], torch.empty(count, 4)
            kernels.mask_targets(*runs, *rois, side, side, 28, 28)

    (kernel,) = script["compile_launches"](90, work)
    report = script["read_report"](kernel)
    assert report.fits(86)
    assert report.spilled_bytes == 0
    assert not re.search(r"\b(atom|red)\.|tf32", kernel.asm["ptx"])
