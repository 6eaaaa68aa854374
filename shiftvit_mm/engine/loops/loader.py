"""Load the training batches."""

import math
import signal
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from mmengine import ConfigDict
from mmengine.dist import get_rank
from mmengine.registry import FUNCTIONS
from torch.utils.data import DataLoader, Dataset

from ...errors import UserError
from ...utils.config import type_of
from ..resolve.plan import STOCK_TRAINING, Plan
from .sampler import MicroBatch, StepSampler, seed_everything
from .shared_sizes import share_random_sizes
from .stop_signals import stop_signals

_SAMPLERS = ("DefaultSampler", "InfiniteSampler", "RepeatAugSampler")


class TrainLoader:
    """Loads one process's micro-batches, with the config's sampling and collation.

    Args:
        dataset: The training set.
        settings: The config's `train_dataloader`.
        plan: The run's steps and batch.
        seed: The run's seed.
        device: Where the batches are going.
        by_size: Whether a micro-batch has images of like shape, which share their random scale.
    """

    def __init__(
        self,
        dataset: Any,
        settings: ConfigDict,
        plan: Plan,
        seed: int,
        device: torch.device,
        by_size: bool = False,
    ) -> None:
        sampling, grouping = settings.get("sampler", {}), settings.get("batch_sampler") or {}
        for entry, known in ((sampling, _SAMPLERS), (grouping, ("AspectRatioBatchSampler",))):
            if entry and type_of(entry) not in known:
                raise UserError(f"{entry['type']} cannot resume mid-epoch. {STOCK_TRAINING}")
        repeated = type_of(sampling) == "RepeatAugSampler"
        self.dataset, self.device = dataset, device
        self.num_workers = settings.get("num_workers", 0)
        self.sampler = StepSampler(
            len(dataset),
            plan,
            seed,
            get_rank(),
            shuffle=sampling.get("shuffle", True),
            repeats=sampling.get("num_repeats", 3) if repeated else 1,
            aspect_ratios=aspect_ratios(dataset) if grouping else None,
            by_size=by_size,
        )
        self._shared_steps = share_random_sizes(dataset) if by_size else []
        self.collate = collate_function(settings)

    def __len__(self) -> int:
        return self.sampler.plan.steps_per_epoch

    def __getitem__(self, micro_batch: MicroBatch) -> tuple[MicroBatch, Any]:
        """Load and augment one micro-batch. Workers call this."""
        seed_everything(micro_batch.loading_seed)
        for step in self._shared_steps:
            step.draw_seed()
        return micro_batch, self.collate([self.dataset[index] for index in micro_batch.indices])

    def stream(self, first_step: int) -> Generator[tuple[MicroBatch, Any], None, None]:
        """Yield `(micro_batch, data)` from `first_step` on. Closing it ends the workers."""
        workers, accumulation = self.num_workers, self.sampler.plan.accumulation
        loader: DataLoader[Any] = DataLoader(
            cast(Dataset[Any], self),
            batch_size=None,
            sampler=replace(self.sampler, first_step=first_step),
            collate_fn=_unchanged,
            num_workers=workers,
            worker_init_fn=_ignore_stop_signals,
            prefetch_factor=max(2, math.ceil(accumulation / workers)) if workers else None,
            pin_memory=self.device.type == "cuda",
        )
        iterator: Any = iter(loader)
        try:
            yield from iterator
        finally:
            if workers:  # They ignore the SIGTERM that would otherwise end them at exit.
                iterator._shutdown_workers()


def collate_function(settings: ConfigDict) -> Callable[[list[Any]], Any]:
    collation = dict(settings.get("collate_fn", {"type": "pseudo_collate"}))
    collation.pop("_scope_", None)
    return partial(FUNCTIONS.get(collation.pop("type")), **collation)


def aspect_ratios(dataset: Any) -> np.ndarray:
    if hasattr(dataset, "aspect_ratios"):
        return np.asarray(dataset.aspect_ratios)
    infos = map(dataset.get_data_info, range(len(dataset)))
    return np.array([info["width"] / info["height"] for info in infos])


def _unchanged(batch: Any) -> Any:
    return batch


def _ignore_stop_signals(worker_id: int) -> None:
    # Ctrl-C and a scheduler's SIGTERM reach the workers too, and the step must finish to be saved.
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)
