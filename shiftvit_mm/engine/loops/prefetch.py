"""Copy each batch to the device while the one before it is in use."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, pairwise
from typing import Any

import torch
from torch import Tensor


def map_tensors(function: Callable[[Tensor], Any], data: Any) -> Any:
    """Apply `function` to each tensor in nested dicts, lists and tuples, named or not."""
    if isinstance(data, Tensor):
        return function(data)
    if isinstance(data, dict):
        return {key: map_tensors(function, value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        items = [map_tensors(function, item) for item in data]
        return type(data)(*items) if hasattr(data, "_fields") else type(data)(items)
    return data


def on_device(batches: Iterable[Any], device: torch.device) -> Iterator[Any]:
    """Yield each batch with its tensors on `device`. Those inside data samples stay behind.

    Args:
        batches: Their tensors should be pinned, or a copy to a GPU holds up the host.
        device: A GPU copies on a stream of its own, one batch ahead.
    """
    if device.type == "cpu":
        return iter(batches)
    if device.type == "cuda":
        _keep_forks_from_freeing()
        return _one_ahead(batches, device)
    return (map_tensors(lambda tensor: tensor.to(device), batch) for batch in batches)


@cache
def _keep_forks_from_freeing() -> None:
    """Have forked workers leave their parent's garbage alone, such as an interrupted run.

    To free a tensor that two streams have used is to call CUDA, which aborts a forked process.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=gc.freeze)


def _one_ahead(batches: Iterable[Any], device: torch.device) -> Iterator[Any]:
    copying = torch.cuda.Stream(device)

    def start_copy(batch: Any) -> tuple[Any, Any]:
        with torch.cuda.stream(copying):
            copied = map_tensors(lambda tensor: tensor.to(device, non_blocking=True), batch)
        return copied, copying.record_event()

    def hand_over(batch: Any, arrived: Any) -> Any:
        computing = torch.cuda.current_stream(device)
        computing.wait_event(arrived)
        # Otherwise a later copy could take this memory while the step still reads it.
        map_tensors(lambda tensor: tensor.record_stream(computing), batch)
        return batch

    copies: Iterable[Any] = chain(map(start_copy, batches), [None])
    for copy, _following in pairwise(copies):
        yield hand_over(*copy)
