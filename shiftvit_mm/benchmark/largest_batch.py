"""The largest inference batch within a memory budget, found without filling that memory."""

import weakref
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


@torch.no_grad()
def largest_batch(
    model: nn.Module, run: Callable[[Tensor], Any], image: Tensor, budget_bytes: float
) -> int:
    """How many images like `image` (C, H, W) `run` can take at once, with `model`'s weights.

    The peak of live tensors is taken at two small batches, and grows linearly from there. It leaves
    out the allocator's slack and the kernels' own scratch memory, so it is alike on all devices.
    """
    weights = sum(tensor.nbytes for tensor in chain(model.parameters(), model.buffers()))
    peaks = []
    for batch in 2, 3:
        with _LiveTensors() as live:
            run(torch.stack([image] * batch))
        peaks.append(live.peak)
    per_image = peaks[1] - peaks[0]
    return max(0, 2 + int((budget_bytes - weights - peaks[0]) // per_image))


class _LiveTensors(TorchDispatchMode):
    """Follows the bytes in the storages that operators create."""

    def __init__(self) -> None:
        super().__init__()
        self.peak = self._held = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = _storages((args, kwargs))
        for storage in _storages(result) - given:
            self._hold(storage.nbytes())
            weakref.finalize(storage, self._hold, -storage.nbytes())
        return result

    def _hold(self, size: int) -> None:
        self._held += size
        self.peak = max(self.peak, self._held)


def _storages(values: Any) -> set[torch.UntypedStorage]:
    return {leaf.untyped_storage() for leaf in tree_leaves(values) if isinstance(leaf, Tensor)}
