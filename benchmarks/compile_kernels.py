"""Compile every Triton kernel at every preset's widths, for cards that need not be present.

Prints the compiler's reports, and exits with 1 if a kernel does not fit a card's shared memory.

python benchmarks/compile_kernels.py
python benchmarks/compile_kernels.py --capabilities 90 --presets tiny --dtype float16
python benchmarks/compile_kernels.py --presets  # Only the detectors' kernels.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from functools import partial
from itertools import product
from typing import NamedTuple
from unittest import mock

import torch
import triton

from shiftvit_mm.models.shiftvit import PRESETS
from shiftvit_mm.ops.kernels import launch, matching, nms, roi_align

# What one program may use, by compute capability.
SHARED_KB = {80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}
TENSOR_MEMORY_COLUMNS = 512  # Only sm_100 has any.


class Report(NamedTuple):
    """`instructions` counts the machine code as written, a loop's body once."""

    kernel: str
    warps: int
    instructions: int
    registers: int
    spilled_bytes: int
    shared_bytes: int
    tensor_memory_columns: int

    def fits(self, capability):
        has_room = self.tensor_memory_columns <= TENSOR_MEMORY_COLUMNS
        return has_room and self.shared_bytes <= SHARED_KB[capability] * 1024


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


def run_stage(channels, hidden, group, dtype, size=(2, 200, 336)):
    """Launch both passes of two blocks and of a norm, on tensors that have no storage."""
    with torch.device("meta"):
        x = torch.empty(*size, channels, dtype=dtype)
        weight1 = torch.empty(2, hidden, channels, dtype=dtype)
        bias1, bias2, keeps = (torch.empty(2, length) for length in (hidden, channels, len(x)))
    weights = (weight1, bias1, weight1.mT.contiguous())
    _, inputs, moments = launch.shift_blocks(x, *weights, bias2, keeps, group, 1, 1e-5, True)
    launch.shift_blocks_backward(x, inputs, moments, *weights, keeps, group, 1)
    _, moments = launch.image_norm(x, bias2[0], bias2[0], 1e-5)
    launch.image_norm_backward(x, x, moments, bias2[0])


def run_box_ops(dtype, images=2, count=1000, size=(200, 336), all_bins=((7, 7), (14, 14))):
    """Launch matching, NMS and both passes of RoIAlign, as Mask R-CNN does."""
    with torch.device("meta"):
        boxes, valid = torch.empty(images, count, 4), torch.empty(images, count, dtype=torch.bool)
        rois, levels = torch.empty(count, 5), torch.empty(count, dtype=torch.long)
        maps = [torch.empty(images, *size, 256, dtype=dtype)] * 4
    matching.match_boxes(boxes[:1].expand_as(boxes), valid, boxes, valid, 0.3, 1e-6)
    matching.match_boxes(boxes, valid, boxes, valid, None, 1e-6)
    nms.nms(boxes, valid, 0.7, 1000)
    for bins in all_bins:
        pooled = roi_align.roi_align(maps, rois, levels, [0.25] * 4, bins)
        roi_align.roi_align_backward(pooled, rois, levels, [0.25] * 4, maps)


def read_report(kernel):
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-elf", cubin.name]
        dump = subprocess.check_output(command, text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", dump).groups())
    code_bytes = re.search(rf"^ *\w+ +\w+ +(\w+) .*PROGBITS.* \.text\.{kernel.name}$", dump, re.M)
    instructions = int(code_bytes[1], 16) // 16
    warps, shared = kernel.metadata.num_warps, kernel.metadata.shared
    columns = kernel.metadata.tmem_size or 0
    return Report(kernel.name, warps, instructions, registers, stack, shared, columns)


def stage_sizes(presets):
    """The channels, the hidden width and the channels that move each way, of every stage."""
    widths = [
        (arch["embed_dims"] * 2**stage, arch)
        for arch in map(PRESETS.get, presets)
        for stage in range(len(arch["depths"]))
    ]
    return sorted({(c, c * arch["mlp_ratio"], c // arch["shift_div"]) for c, arch in widths})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--capabilities", nargs="+", type=int, choices=SHARED_KB, default=SHARED_KB)
    add("--presets", nargs="*", choices=PRESETS, default=PRESETS)
    add("--dtype", choices=["bfloat16", "float16"], default="bfloat16")
    args = parser.parse_args()
    dtype, too_large = getattr(torch, args.dtype), 0
    works = {
        f"{sizes[0]}, hidden {sizes[1]}": partial(run_stage, *sizes, dtype)
        for sizes in stage_sizes(args.presets)
    }
    works |= {f"boxes, {each}": partial(run_box_ops, each) for each in (dtype, torch.float32)}
    print("card", "case", *Report._fields, "fits", sep="\t")
    for capability, (case, work) in product(args.capabilities, works.items()):
        for kernel in compile_launches(capability, work):
            report = read_report(kernel)
            fits = report.fits(capability)
            too_large += not fits
            print(f"sm_{capability}", case, *report, fits, sep="\t", flush=True)
    print(f"Triton {triton.__version__}: {too_large} kernels do not fit.")
    return int(too_large > 0)


if __name__ == "__main__":
    sys.exit(main())
