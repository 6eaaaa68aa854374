"""Load the training batches."""

import math
import signal
from collections import defaultdict
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from mmengine import ConfigDict
from mmengine.dataset import default_collate, pseudo_collate
from mmengine.dist import get_rank
from mmengine.registry import FUNCTIONS
from torch.utils.data import DataLoader, Dataset

from ...data.images import UnreadableImageError
from ...errors import UserError
from ...utils.config import as_list, type_of
from ..resolve.plan import STOCK_TRAINING, Plan
from .pipelines import SwitchablePipeline, refill_mixing_caches
from .prefetch import on_device
from .sampler import MicroBatch, StepSampler, seed_everything
from .shared_sizes import share_random_sizes
from .stop_signals import stop_signals

_SAMPLERS = (
    "DefaultSampler",
    "InfiniteSampler",
    "RepeatAugSampler",
    "ClassAwareSampler",
    "SequentialSampler",
)
_MOST_STAND_INS = 20


class TrainLoader:
    """Loads one process's micro-batches, with the config's sampling and collation.

    Args:
        dataset: The training set.
        settings: The config's `train_dataloader`.
        plan: The run's steps and batch.
        seed: The run's seed.
        device: Where the batches are going.
        by_size: Whether a micro-batch has images of like shape, which share their random scale.
        preprocessor: The model's data preprocessor. Its `collate`, if it has one, replaces
            mmengine's. Its `packer`, if it has one, leaves it the pipeline's last steps. Neither
            is used with a user's own `collate_fn`.
    """

    def __init__(
        self,
        dataset: Any,
        settings: ConfigDict,
        plan: Plan,
        seed: int,
        device: torch.device,
        by_size: bool = False,
        preprocessor: Any = None,
    ) -> None:
        sampling, grouping = settings.get("sampler", {}), settings.get("batch_sampler") or {}
        for entry, known in ((sampling, _SAMPLERS), (grouping, ("AspectRatioBatchSampler",))):
            if entry and type_of(entry) not in known:
                raise UserError(f"{entry['type']} cannot resume mid-epoch. {STOCK_TRAINING}")
        repeated = type_of(sampling) == "RepeatAugSampler"
        is_class_aware = type_of(sampling) == "ClassAwareSampler"
        self.dataset, self.device, self._by_size = dataset, device, by_size
        self._pipeline = SwitchablePipeline(dataset)
        # As on torch's loader: a hook that edits the dataset clears `_iterator`, for new workers.
        self.persistent_workers = settings.get("persistent_workers", False)
        self._iterator: Any = None
        self.num_workers = settings.get("num_workers", 0)
        self._prefetch = settings.get("prefetch_factor") or max(
            2, math.ceil(plan.accumulation / max(self.num_workers, 1))
        )
        self._pins = device.type == "cuda" and settings.get("pin_memory", True)
        self.sampler = StepSampler(
            len(dataset),
            plan,
            seed,
            get_rank(),
            shuffle=sampling.get("shuffle", True) and type_of(sampling) != "SequentialSampler",
            repeats=sampling.get("num_repeats", 3) if repeated else 1,
            aspect_ratios=aspect_ratios(dataset) if grouping else None,
            by_size=by_size,
            images_by_class=images_by_class(dataset) if is_class_aware else (),
            draws_per_class=sampling.get("num_sample_class", 1),
        )
        self._shared_steps = share_random_sizes(dataset) if by_size else []
        self.collate = collate_function(settings, preprocessor)
        self._packer = getattr(preprocessor, "packer", None) if _is_stock(self.collate) else None

    def __len__(self) -> int:
        return self.sampler.plan.steps_per_epoch

    @property
    def keeps_workers(self) -> bool:
        """Whether the open stream may go on into the next epoch."""
        return self.persistent_workers and self._iterator is not None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_iterator": None}  # Spawned workers get a pickled copy.

    def __getitem__(self, micro_batch: MicroBatch) -> tuple[MicroBatch, Any]:
        """Load and augment one micro-batch. Workers call this.

        The data is None if no image in a stretch of the dataset could be read.
        """
        unreadable: list[str] = []
        load = partial(self._load_samples, micro_batch, unreadable)
        data = self._packer.load(self.dataset, load) if self._packer else None
        if data is None:
            samples = load()
            data = None if any(sample is None for sample in samples) else self.collate(samples)
        return micro_batch._replace(unreadable=tuple(unreadable)), data

    def _load_samples(self, micro_batch: MicroBatch, unreadable: list[str]) -> list[Any]:
        seed_everything(micro_batch.loading_seed)
        for step in self._shared_steps:
            step.draw_seed()
        refill_mixing_caches(self.dataset, lambda i: load_sample(self.dataset, i, unreadable))
        return [load_sample(self.dataset, index, unreadable) for index in micro_batch.indices]

    def moved_steps(self) -> list[str]:
        """Name the transforms that run on the device."""
        steps = self._packer.moved_steps(self.dataset) if self._packer else []
        return list(dict.fromkeys(type(step).__name__ for step in steps))

    def stream(self, first_step: int) -> Generator[tuple[MicroBatch, Any], None, None]:
        """Yield `(micro_batch, data)` from `first_step` on, with the tensors on the device.

        Closing it ends the workers.
        """
        if self._pipeline.follow_switch() and self._by_size:
            self._shared_steps = share_random_sizes(self.dataset)
        return self._stream(first_step)

    def _stream(self, first_step: int) -> Generator[tuple[MicroBatch, Any], None, None]:
        workers = self.num_workers
        loader: DataLoader[Any] = DataLoader(
            cast(Dataset[Any], self),
            batch_size=None,
            sampler=replace(self.sampler, first_step=first_step),
            collate_fn=_unchanged,
            num_workers=workers,
            worker_init_fn=_ignore_stop_signals,
            prefetch_factor=self._prefetch if workers else None,
            pin_memory=self._pins,
        )
        iterator: Any = iter(loader)
        self._iterator = iterator
        try:
            yield from on_device(iterator, self.device)
        finally:
            self._iterator = None
            if workers:  # They ignore the SIGTERM that would otherwise end them at exit.
                iterator._shutdown_workers()


def load_sample(dataset: Any, index: int, unreadable: list[str]) -> Any:
    """Load this sample, or else the next readable one. The failures are added to `unreadable`."""
    for offset in range(_MOST_STAND_INS):
        try:
            return dataset[(index + offset) % len(dataset)]
        except UnreadableImageError as error:
            unreadable.append(str(error))
    return None


def collate_function(settings: ConfigDict, preprocessor: Any) -> Callable[[list[Any]], Any]:
    collation = dict(settings.get("collate_fn", {"type": "pseudo_collate"}))
    collation.pop("_scope_", None)
    collate = partial(FUNCTIONS.get(collation.pop("type")), **collation)
    return (getattr(preprocessor, "collate", None) or collate) if _is_stock(collate) else collate


def _is_stock(collate: Callable[[list[Any]], Any]) -> bool:
    return getattr(collate, "func", None) in (pseudo_collate, default_collate)


def aspect_ratios(dataset: Any) -> np.ndarray:
    if hasattr(dataset, "aspect_ratios"):
        return np.asarray(dataset.aspect_ratios)
    infos = map(dataset.get_data_info, range(len(dataset)))
    return np.array([info["width"] / info["height"] for info in infos])


def images_by_class(dataset: Any) -> list[np.ndarray]:
    found = defaultdict(list)
    for index in range(len(dataset)):
        info = dataset.get_data_info(index)  # Not every wrapper has `get_cat_ids`.
        objects = {instance["bbox_label"] for instance in info.get("instances", ())}
        for label in objects.union(as_list(info.get("gt_label"))):
            found[label].append(index)
    return [np.array(found[label]) for label in sorted(found)]


def _unchanged(batch: Any) -> Any:
    return batch


def _ignore_stop_signals(worker_id: int) -> None:
    # Ctrl-C and a scheduler's SIGTERM reach the workers too, and the step must finish to be saved.
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)
