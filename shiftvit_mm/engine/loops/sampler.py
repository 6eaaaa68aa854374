"""The order of the training images. Each batch follows from the seed and the step alone.

A run can therefore start at any step, with any number of workers, and read exactly what an
unbroken run would, and no random state needs saving.
"""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import Sampler

from ..resolve.plan import Plan

# Photos whose aspect ratios lie this close mix, so that neighbours change with each epoch.
_SHAPE_JITTER = 0.05


class MicroBatch(NamedTuple):
    """One micro-batch: its samples, and the seeds of their augmentation and of the model.

    The loader adds, in `unreadable`, a message for each image that another has stood in for.
    """

    indices: list[int]
    loading_seed: int
    model_seed: int
    unreadable: tuple[str, ...] = ()


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    # torch.manual_seed also queues a call for each kind of device, which is slow.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


@dataclass
class StepSampler(Sampler[MicroBatch]):
    """One process's micro-batches from `first_step` on."""

    images: int
    plan: Plan
    seed: int
    rank: int = 0
    shuffle: bool = True
    repeats: int = 1
    aspect_ratios: np.ndarray | None = None
    by_size: bool = False
    first_step: int = 0
    # With these, each class in turn gives `draws_per_class` of its images.
    images_by_class: Sequence[np.ndarray] = ()
    draws_per_class: int = 1

    def __len__(self) -> int:
        return (self.plan.steps - self.first_step) * self.plan.accumulation

    def __iter__(self) -> Iterator[MicroBatch]:
        plan = self.plan
        for step in range(self.first_step, plan.steps):
            epoch, position = divmod(step, plan.steps_per_epoch)
            if position == 0 or step == self.first_step:
                order = self._epoch_order(epoch)
            for slot in range(self.rank, order.shape[1], plan.processes):
                seeds = np.random.SeedSequence((self.seed, 1, step, slot)).generate_state(2)
                yield MicroBatch(order[position, slot].tolist(), *seeds.tolist())

    def _class_aware_order(self, generator: np.random.Generator) -> np.ndarray:
        classes = generator.permutation(len(self.images_by_class))
        turns = math.ceil(self.images / (len(classes) * self.draws_per_class))
        shape = (turns, self.draws_per_class)
        draws = [np.resize(generator.permutation(self.images_by_class[c]), shape) for c in classes]
        return np.stack(draws, axis=1).ravel()[: self.images]

    def _epoch_order(self, epoch: int) -> np.ndarray:
        """Sample indices, by step, micro-batch and place. The last step wraps around."""
        plan = self.plan
        generator = np.random.default_rng((self.seed, 0, epoch))
        order = generator.permutation(self.images) if self.shuffle else np.arange(self.images)
        if self.images_by_class:
            order = self._class_aware_order(generator)
        if self.repeats > 1:
            order = order.repeat(self.repeats)
        order = np.resize(order, plan.steps_per_epoch * plan.batch_size)
        if self.aspect_ratios is not None:
            # Photos of one orientation, or better of one shape, need little padding together.
            ratios = self.aspect_ratios[order]
            if self.by_size:
                shapes = np.log(ratios) + generator.uniform(0, _SHAPE_JITTER, len(order))
            else:
                shapes = ratios >= 1
            order = order[np.argsort(shapes, kind="stable")]
            order = generator.permutation(order.reshape(-1, plan.micro_batch))
        elif self.repeats > 1:
            # Deal a photo's repeats to different micro-batches, as separate GPUs would get them.
            order = order.reshape(plan.steps_per_epoch, plan.micro_batch, -1).swapaxes(1, 2)
        return order.reshape(plan.steps_per_epoch, -1, plan.micro_batch)
