"""The training stream. Each batch follows from the seed and the step alone.

A run can therefore start at any step, with any number of workers, and read exactly what an
unbroken run would, and no random state needs saving.
"""

import math
import random
import signal
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine import ConfigDict
from mmengine.registry import FUNCTIONS
from torch.utils.data import DataLoader, Dataset, Sampler

from ...errors import UserError
from ...utils.config import type_of
from ..resolve.plan import STOCK_TRAINING, Plan
from .stop_signals import stop_signals

_SAMPLERS = ("DefaultSampler", "InfiniteSampler", "RepeatAugSampler")


class Draw(NamedTuple):
    """One micro-batch: its samples, and the seeds of their augmentation and of the model."""

    indices: list[int]
    loading_seed: int
    model_seed: int


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    # torch.manual_seed also queues a call for each kind of device, which is slow.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


@dataclass
class StepSampler(Sampler[Draw]):
    """One process's micro-batches from `first_step` on."""

    images: int
    plan: Plan
    seed: int
    rank: int = 0
    shuffle: bool = True
    repeats: int = 1
    is_wide: np.ndarray | None = None
    first_step: int = 0

    def __len__(self) -> int:
        return (self.plan.steps - self.first_step) * self.plan.accumulation

    def __iter__(self) -> Iterator[Draw]:
        plan = self.plan
        for step in range(self.first_step, plan.steps):
            epoch, position = divmod(step, plan.steps_per_epoch)
            if position == 0 or step == self.first_step:
                order = self._epoch_order(epoch)
            for slot in range(self.rank, order.shape[1], plan.processes):
                seeds = np.random.SeedSequence((self.seed, 1, step, slot)).generate_state(2)
                yield Draw(order[position, slot].tolist(), *seeds.tolist())

    def _epoch_order(self, epoch: int) -> np.ndarray:
        """Sample indices, by step, micro-batch and place. The last step wraps around."""
        plan = self.plan
        generator = np.random.default_rng((self.seed, 0, epoch))
        order = generator.permutation(self.images) if self.shuffle else np.arange(self.images)
        if self.repeats > 1:
            order = order.repeat(self.repeats)
        order = np.resize(order, plan.steps_per_epoch * plan.batch_size)
        if self.is_wide is not None:
            # Photos of one orientation need little padding beside each other.
            order = order[np.argsort(self.is_wide[order], kind="stable")]
            order = generator.permutation(order.reshape(-1, plan.micro_batch))
        elif self.repeats > 1:
            # Deal a photo's repeats to different micro-batches, as separate GPUs would get them.
            order = order.reshape(plan.steps_per_epoch, plan.micro_batch, -1).swapaxes(1, 2)
        return order.reshape(plan.steps_per_epoch, -1, plan.micro_batch)


@dataclass
class _SeededBatches(Dataset[tuple[Draw, Any]]):
    samples: Any
    collate: Any

    def __getitem__(self, draw: Draw) -> tuple[Draw, Any]:
        seed_everything(draw.loading_seed)
        return draw, self.collate([self.samples[index] for index in draw.indices])

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def metainfo(self) -> dict[str, Any]:
        return self.samples.metainfo


def build_loader(
    dataset: Any, loader_cfg: ConfigDict, plan: Plan, *, seed: int, rank: int
) -> DataLoader[Any]:
    """A loader of `(draw, batch)` pairs, with the config's sampling and collation."""
    sampling, grouping = loader_cfg.get("sampler", {}), loader_cfg.get("batch_sampler") or {}
    for settings, known in ((sampling, _SAMPLERS), (grouping, ("AspectRatioBatchSampler",))):
        if settings and type_of(settings) not in known:
            raise UserError(f"{settings['type']} cannot resume mid-epoch. {STOCK_TRAINING}")
    repeated = type_of(sampling) == "RepeatAugSampler"
    sampler = StepSampler(
        len(dataset),
        plan,
        seed,
        rank,
        shuffle=sampling.get("shuffle", True),
        repeats=sampling.get("num_repeats", 3) if repeated else 1,
        is_wide=_aspect_ratios(dataset) >= 1 if grouping else None,
    )
    collation = dict(loader_cfg.get("collate_fn", {"type": "pseudo_collate"}))
    collation.pop("_scope_", None)
    workers = loader_cfg.get("num_workers", 0)
    return DataLoader(
        _SeededBatches(dataset, partial(FUNCTIONS.get(collation.pop("type")), **collation)),
        batch_size=None,
        sampler=sampler,
        collate_fn=_unchanged,
        num_workers=workers,
        worker_init_fn=_ignore_stop_signals,
        prefetch_factor=max(2, math.ceil(plan.accumulation / workers)) if workers else None,
        pin_memory=torch.cuda.is_available(),
    )


def stream(loader: DataLoader[Any], first_step: int) -> Generator[tuple[Draw, Any], None, None]:
    """Iterate from `first_step`. Closing the generator ends the workers."""
    assert isinstance(loader.sampler, StepSampler)
    loader.sampler.first_step = first_step
    iterator: Any = iter(loader)
    try:
        yield from iterator
    finally:
        if loader.num_workers:  # They ignore the SIGTERM that would otherwise end them at exit.
            iterator._shutdown_workers()


def _aspect_ratios(dataset: Any) -> np.ndarray:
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
