"""Copies between the host and a GPU with as few waits as they allow."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..utils.groups import equal_groups


def send(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Copy numbers, or a tensor, from the host. A copy from unpinned memory would wait."""
    tensor = torch.as_tensor(values, dtype=dtype)
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type in ("cuda", "meta"))


class Download:
    """Tensors on their way to the CPU. The copy takes its turn behind the work already queued.

    Args:
        tensors: On one device. Nothing may write to them afterwards.
    """

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors, self._arrival = list(tensors), None
        if tensors and tensors[0].is_cuda:
            # torch gives such a copy pinned memory.
            self._tensors = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
            self._arrival = torch.cuda.current_stream(tensors[0].device).record_event()

    def wait(self) -> list[Tensor]:
        """Return the copies. This waits for them alone, and not for work queued since."""
        if self._arrival is not None:
            self._arrival.synchronize()
        return [tensor.cpu() for tensor in self._tensors]


def to_host(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Return each tensor on the CPU, with one copy for each kind of tensor and one wait in all."""
    arrived = list(tensors)
    kinds = equal_groups((tensor.shape, tensor.dtype, tensor.device) for tensor in tensors)
    groups = [group for group in kinds if not tensors[group[0]].is_cpu]
    stacks = Download([torch.stack([tensors[index] for index in group]) for group in groups])
    for group, stack in zip(groups, stacks.wait(), strict=True):
        for index, row in zip(group, stack, strict=True):
            # A view would keep the pinned stack alive, and take all of it into a pickle.
            arrived[index] = row.clone()
    return arrived
