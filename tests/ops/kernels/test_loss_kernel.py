"""The kernel of the segmentation loss, in Triton's interpreter and in its compiler."""

import re
import runpy
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

from shiftvit_mm.benchmark.check_gpu.steps import judge_loss
from shiftvit_mm.ops import upsampled_loss as op
from shiftvit_mm.ops.kernels import guard

pytest.importorskip("triton")
kernels = import_module("shiftvit_mm.ops.kernels.cross_entropy")
SIZES = st.tuples(st.integers(1, 6), st.integers(1, 6))


def assert_is_torchs(classes, source, target, align_corners):
    torch.manual_seed(0)
    logits = (5 * torch.randn(2, classes, *source)).requires_grad_()
    labels = torch.randint(classes, (2, *target))
    labels[torch.rand(labels.shape) < 0.2] = 255
    full = F.interpolate(logits, target, mode="bilinear", align_corners=align_corners)
    expected = F.cross_entropy(full, labels, ignore_index=255, reduction="sum")
    loss, hits = op.upsampled_cross_entropy(logits, labels, labels != 255, align_corners)
    assert hits == (full.argmax(1) == labels).sum()
    torch.testing.assert_close(
        *((each, *torch.autograd.grad(each, logits)) for each in (loss, expected))
    )


@pytest.mark.interpreted
def test_the_loss_and_its_gradient_equal_upsampling_first():
    @settings(max_examples=5, deadline=None, derandomize=True, database=None)
    @given(st.sampled_from([2, 5]), SIZES, SIZES, st.booleans())
    @example(150, (2, 2), (5, 3), False)
    @example(5, (3, 2), (8, 35), True)
    def check(classes, source, target, align_corners):
        assert_is_torchs(classes, source, target, align_corners)

    with mock.patch.multiple(op, kernel_works=lambda *_: True, in_bands=None):
        check()


@pytest.mark.interpreted
def test_a_label_past_the_classes_spoils_the_loss():
    logits, labels = torch.zeros(1, 3, 1, 1), torch.tensor([[[0, 3]]])
    assert op.in_kernel(logits, labels, labels < 9, False)[0].isnan()
    assert op.in_kernel(logits, labels, labels < 3, False)[0].isfinite()


@pytest.mark.interpreted
def test_a_wrong_kernel_fails_its_check_and_plain_pytorch_takes_over():
    right = kernels.cross_entropy

    def wrong(*arguments):
        loss, hits, grad = right(*arguments)
        return loss, hits, grad * 0.999

    with (
        mock.patch.dict(guard._passed),
        mock.patch.object(kernels, "cross_entropy", wrong),
        pytest.warns(UserWarning, match="segmentation loss failed a check"),
    ):
        assert_is_torchs(3, (2, 2), (4, 4), False)
        assert not judge_loss(3, 4, 2, "cpu")["passed"]
    assert judge_loss(3, 4, 2, "cpu")["passed"]


def test_it_compiles_once_for_every_size():
    script = runpy.run_path(Path(__file__).parents[3] / "benchmarks/compile_kernels.py")

    def work():
        for count, source, target in [(1, 1, 1), (16, 128, 512), (2, 33, 521)]:
            logits = torch.empty(count, 150, source, source, device="meta")
            labels = torch.empty(count, target, target, dtype=torch.long, device="meta")
            op.in_kernel(logits, labels, labels < 9, False)

    (kernel,) = script["compile_launches"](90, work)
    report = script["read_report"](kernel)
    assert report.fits(86)
    assert report.spilled_bytes == 0
    assert not re.search(r"\b(atom|red)\.", kernel.asm["ptx"])
