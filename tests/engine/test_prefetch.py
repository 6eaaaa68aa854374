"""How batches reach the device. A GPU's streams are stood in for."""

import gc
import os
import weakref
from contextlib import contextmanager
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import torch
from mmengine.registry import FUNCTIONS
from torch.utils.data import DataLoader

from shiftvit_mm.engine.loops.loader import TrainLoader
from shiftvit_mm.engine.loops.prefetch import on_device
from shiftvit_mm.engine.resolve.plan import Plan
from shiftvit_mm.utils.gc import gc_paused


class Boxes(NamedTuple):
    corners: torch.Tensor
    count: int


def collate(samples):
    return {"inputs": [torch.tensor(samples)], "boxes": Boxes(torch.ones(4), len(samples))}


def test_the_preprocessors_collate_makes_batches_that_arrive_on_the_device():
    plan = Plan(3, 3, 1, 2, 3, 1, 1, 1, 1, 0.1, [])
    preprocessor = SimpleNamespace(collate=collate)
    loader = TrainLoader(range(9), {}, plan, 0, torch.device("meta"), preprocessor=preprocessor)
    (micro_batch, batch), _ = loader.stream(0)
    assert len(micro_batch.indices) == batch["boxes"].count == 3
    assert batch["inputs"][0].is_meta
    assert batch["boxes"].corners.is_meta


def test_a_users_own_collate_function_is_not_replaced(monkeypatch):
    monkeypatch.setitem(FUNCTIONS.module_dict, "summed", sum)
    settings = dict(collate_fn=dict(type="summed"), sampler=dict(type="SequentialSampler"))
    plan = Plan(3, 3, 1, 2, 3, 1, 1, 1, 1, 0.1, [])
    preprocessor = SimpleNamespace(collate=collate)
    loader = TrainLoader(range(9), settings, plan, 0, torch.device("cpu"), False, preprocessor)
    assert [batch for _, batch in loader.stream(0)] == [0 + 1 + 2, 3 + 4 + 5]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Spawned workers inherit nothing.")
def test_a_worker_never_frees_the_batches_of_an_interrupted_run():
    on_device([], torch.device("cuda"))

    def is_kept(_):
        gc.collect()
        return batch() is not None

    with gc_paused():
        runner = [torch.ones(1)]
        runner.append(runner)
        batch = weakref.ref(runner[0])
        del runner
        loader = DataLoader([0], num_workers=1, collate_fn=is_kept, multiprocessing_context="fork")
        assert list(loader) == [True]


def test_a_gpu_copies_one_batch_ahead_and_waits_only_for_the_batch_in_hand(monkeypatch):
    log, streams = [], ["computing"]

    class Stream(str):
        def record_event(self):
            return log[-1]

        def wait_event(self, event):
            log.append(f"{self} waits for: {event}")

    @contextmanager
    def switch(stream):
        streams.append(stream)
        yield
        streams.pop()

    def copy(tensor, device, non_blocking):
        log.append(f"{streams[-1]} sends {int(tensor)}")
        return tensor

    monkeypatch.setattr(torch.cuda, "Stream", lambda device: Stream("copying"))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: Stream(streams[-1]))
    monkeypatch.setattr(torch.cuda, "stream", switch)
    monkeypatch.setattr(torch.Tensor, "to", copy)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda t, s: log.append(f"{s} holds {t}"))
    for [tensor] in on_device([[torch.tensor(0)], [torch.tensor(1)]], torch.device("cuda")):
        log.append(f"step {tensor}")
    assert log == [
        *("copying sends 0", "copying sends 1"),
        *("computing waits for: copying sends 0", "computing holds 0", "step 0"),
        *("computing waits for: copying sends 1", "computing holds 1", "step 1"),
    ]
