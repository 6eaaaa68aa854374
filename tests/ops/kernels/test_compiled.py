"""Compile what the operators would launch, for GPUs that need not be present.

Run as a script, this prints each kernel's resources at the presets' widths.
"""

import re
import subprocess
import sys
import tempfile
from typing import NamedTuple
from unittest import mock

import pytest
import torch

triton = pytest.importorskip("triton")

SHARED_BYTES = {80: 163 * 1024, 90: 227 * 1024}


class Resources(NamedTuple):
    registers: int
    spilled_bytes: int
    shared_bytes: int
    ptx: str


def compile_launches(capability, work):
    """Run `work`, with each launch replaced by Triton's own specialisation and compilation."""
    driver = mock.Mock()
    driver.get_current_device.return_value = f"sm_{capability}"  # Keys Triton's cache.
    target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
    driver.get_current_target.return_value = target
    run, kernels = triton.JITFunction.run, {}

    def compile_only(self, *args, warmup, **options):
        kernel = run(self, *args, warmup=True, **options)
        kernels[kernel.hash] = kernel

    with (
        mock.patch.object(triton.runtime.driver, "_active", driver),
        mock.patch.object(triton.JITFunction, "run", compile_only),
    ):
        work()
    return list(kernels.values())


def resources(kernel):
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
        usage = subprocess.check_output(command, text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    return Resources(registers, stack, kernel.metadata.shared, kernel.asm["ptx"])


def run_stage(channels, dtype, ratio=2, size=(3, 5, 7)):
    from shiftvit_mm.ops.block_types import BlockWeights, ShiftSettings
    from shiftvit_mm.ops.kernels import operators

    hidden = ratio * channels
    shapes = [channels, channels, (hidden, channels), hidden, (channels, hidden), channels]
    block = BlockWeights(*(torch.zeros(shape, dtype=dtype, requires_grad=True) for shape in shapes))
    settings = ShiftSettings(channels // (16 if channels % 3 else 12), 1, 1e-5)
    x = torch.zeros(*size, channels, dtype=dtype)
    x = operators.shift_blocks(x, [block] * 2, [None] * 2, settings)
    operators.image_norm(x, *block[:2], 1e-5).sum().backward()


@pytest.mark.parametrize("capability", SHARED_BYTES)
@pytest.mark.parametrize("channels, dtype", [(96, torch.bfloat16), (768, torch.float16)])
def test_kernels_compile_once_and_fit_the_chip(capability, channels, dtype):
    def work():
        for size in [(3, 5, 7), (1, 1, 1), (2, 16, 16)]:
            run_stage(channels, dtype, size=size)

    kernels = compile_launches(capability, work)
    assert len(kernels) == len({kernel.name for kernel in kernels}) == (8 if channels == 96 else 9)
    for kernel in kernels:
        used = resources(kernel)
        assert used.spilled_bytes == 0, kernel.name
        assert used.shared_bytes <= SHARED_BYTES[capability], kernel.name
        assert not re.search(r"\b(atom|red)\.", used.ptx), kernel.name
        assert not re.search(r"(ld|st)\.global\.b16", used.ptx), f"{kernel.name} is not vectorised"
        if re.search("product|block|(hidden|input)_grad", kernel.name):
            assert {80: "mma.sync", 90: "wgmma.mma_async"}[capability] in used.ptx, kernel.name


if __name__ == "__main__":
    capability, ratio, *widths = map(int, sys.argv[1:])
    for width in widths:
        for kernel in compile_launches(capability, lambda: run_stage(width, torch.bfloat16, ratio)):  # noqa: B023
            used = resources(kernel)
            print(f"sm_{capability} {width:4} {kernel.name:15}", *used[:3], sep="\t", flush=True)
