"""What the machine is, how fast it multiplies matrices, and how much memory work takes."""

import platform
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..ops.cpu import matmul
from .timing import time_once


def describe_machine(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    name = named[1] if named else platform.processor()
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"


class MatrixProduct:
    """One large product into existing memory, by the fastest operator: the machine's peak rate."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        rows, width = (4096, 768) if device.type == "cpu" else (16384, 8192)
        self.x, self.weight, self.out = (
            torch.randn(count, width, device=device, dtype=dtype) for count in (rows, width, rows)
        )

    def flops(self) -> int:
        return 2 * self.x.numel() * len(self.weight)

    def time(self) -> float:
        """The best of ten, since this stands for the peak rate."""
        return min(time_once(self._multiply) for _ in range(10))

    def _multiply(self) -> None:
        if self.x.is_cpu:
            matmul.add_linear(self.out, self.x, self.weight, self.weight[0])
        else:
            torch.mm(self.x, self.weight.t(), out=self.out)


def peak_bytes(device: torch.device) -> int:
    """The most that this process has held so far: resident memory, or tensors on a GPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "win32":
        return 0
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def saved_bytes(model: torch.nn.Module, forward: Callable[[], Any]) -> int:
    """The bytes that `forward` keeps for the backward pass, less the model's own parameters."""
    storages = set()

    def note(tensor: Tensor) -> Tensor:
        storages.add(tensor.untyped_storage())
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward()
    storages -= {parameter.untyped_storage() for parameter in model.parameters()}
    return sum(storage.nbytes() for storage in storages)
