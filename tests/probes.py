"""Hooks, transforms and counters with which tests watch a run or disturb it."""

import os
import signal
from collections import Counter
from pathlib import Path

import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS, TRANSFORMS, VISBACKENDS
from mmengine.visualization import BaseVisBackend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from shiftvit_mm.checkpoint.format import read_checkpoint
from shiftvit_mm.models.build import unwrap


@HOOKS.register_module()
class Probe(Hook):
    """Calls `Probe.action(runner, model)` before each step. Tests patch the action."""

    action = None

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if Probe.action:
            Probe.action(runner, unwrap(runner.model))


@TRANSFORMS.register_module()
class CountReads:
    count = 0

    def __call__(self, sample):
        CountReads.count += 1
        return sample


@HOOKS.register_module()
class KillOnce(Hook):
    """SIGKILLs the last process at a step, unless the marker file says that it has been done."""

    def __init__(self, step, marker):
        self.step, self.marker = step, Path(marker)

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        is_last = runner.rank == runner.world_size - 1
        if is_last and runner.iter == self.step and not self.marker.exists():
            self.marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)


@HOOKS.register_module()
class Careless(Hook):
    def before_run(self, runner):
        self.notes = Path("notes.txt").open("w")  # noqa: SIM115
        self.notes.write("started")


@VISBACKENDS.register_module()
class RecordsSaveDir(BaseVisBackend):
    experiment = None

    def _init_env(self):
        pass

    def add_scalars(self, scalar_dict, step=0, file_path=None, **kwargs):
        Path(self._save_dir).mkdir(parents=True, exist_ok=True)
        with Path(self._save_dir, "tracked.txt").open("a") as file:
            print(step, file=file)


class OperatorCounter(TorchDispatchMode):
    """Counts by name the operators that run within it, in backward passes too.

    `counts` leaves out views, which launch nothing. `largest` is the most elements in one result.
    `uploads` counts the copies from the CPU to another device that would make the host wait.
    """

    def __init__(self):
        super().__init__()
        self.counts, self.largest, self.uploads = Counter(), 0, 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if operator.is_view:
            return result
        name = operator.overloadpacket.__name__
        self.counts[name] += 1
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.numel())
            if name in ("_to_copy", "copy_") and not result.is_cpu:
                is_copy = name == "copy_"
                queued = any(args[2:]) if is_copy else (kwargs or {}).get("non_blocking")
                self.uploads += args[is_copy].is_cpu and not queued
        return result


class Unchanged(torch.nn.Module):
    """A data preprocessor for batches that are ready."""

    def forward(self, batch, training):
        return batch


def record_tape(work):
    """Stands in for a CUDA graph: a replay runs no model code, and reuses the same memory."""
    tape = []

    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **(kwargs or {}))
            if not operator.is_view and torch.Tag.inplace_view not in operator.tags:
                tape.append((operator, args, kwargs or {}, result))
            return result

    @torch.no_grad()
    def replay():
        for operator, args, kwargs, result in tape:
            fresh = operator(*args, **kwargs)
            for slot, value in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if isinstance(slot, torch.Tensor) and slot is not value:
                    slot.data.copy_(value)

    with Recording():
        return replay, work()


def assert_same_weights(first, second, **tolerance):
    tolerance = tolerance or dict(rtol=0, atol=0)
    weights = [read_checkpoint(Path(run, "last.pth")).tensors for run in (first, second)]
    torch.testing.assert_close(*weights, **tolerance)
