"""Compile a sample of what `benchmarks/compile_kernels.py` does, for GPUs that are not present."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

pytest.importorskip("triton")
ROOT = Path(__file__).parents[3]
script = SimpleNamespace(**runpy.run_path(ROOT / "benchmarks/compile_kernels.py"))

TENSOR_CORES = {8: "mma.sync", 9: "wgmma.mma_async", 10: "tcgen05.mma", 12: "mma.sync"}
# These two sample their pivot, one element at a time.
SAMPLING = ("shift_input", "norm_moments")


@pytest.mark.parametrize(
    "capability, sizes, dtype",
    [
        (90, (96, 192, 8), torch.bfloat16),
        (90, (768, 1536, 64), torch.float16),
        (86, (192, 384, 16), torch.float16),
        (120, (384, 768, 32), torch.bfloat16),
    ],
)
def test_kernels_compile_once_and_fit_the_chip(capability, sizes, dtype):
    def work():
        for size in [(3, 5, 7), (1, 1, 1), (2, 16, 16), (1, 200, 336)]:
            script.run_stage(*sizes, dtype, size)

    kernels = script.compile_launches(capability, work)
    assert len(kernels) == len({kernel.name for kernel in kernels}) == (8 if sizes[0] < 256 else 9)
    for kernel in kernels:
        report, ptx = script.read_report(kernel), kernel.asm["ptx"]
        assert report.fits(capability), report
        assert report.instructions > 100, report
        if capability == 90:  # The card that the tiles were chosen for.
            assert report.spilled_bytes == 0, report
        assert not re.search(r"\b(atom|red)\.", ptx), report
        narrow_accesses = len(re.findall(r"(ld|st)\.global\.b16", ptx))
        assert narrow_accesses == (kernel.name in SAMPLING), f"{kernel.name} is not vectorised"
        if re.search("product|block|^(hidden|input|weight)_grad", kernel.name):
            assert TENSOR_CORES[capability // 10] in ptx, report


def test_box_kernels_compile_once_and_round_as_pytorch_does():
    def work():
        for sizes in [(3, 77, (5, 7)), (1, 1, (1, 1)), (16, 8192, (208, 336))]:
            script.run_box_ops(torch.bfloat16, *sizes, all_bins=[(7, 7)])

    kernels = script.compile_launches(90, work)
    assert len(kernels) == 7  # `best_objects` with and without the rule for best boxes.
    for kernel in kernels:
        report, ptx = script.read_report(kernel), kernel.asm["ptx"]
        assert report.fits(86) and report.spilled_bytes == 0, report
        assert not re.search(r"(ld|st)\.global\.b16|fma\.", ptx), report
        if kernel.name.startswith("pool"):
            assert TENSOR_CORES[9] in ptx and not re.search(r"\b(atom|red)\.", ptx), report
        else:
            assert not re.search(r"div\.(full|approx)|(mul|add|sub)\.f32", ptx), report


def test_a_kernel_too_large_for_a_card_is_noticed():
    report = script.Report("large", 8, 1000, 128, 0, 100 * 1024, 0)
    assert [card for card in script.SHARED_KB if not report.fits(card)] == [86, 89, 120]
    assert not report._replace(tensor_memory_columns=1024).fits(100)
