"""Find how many images a GPU holds at once, by training on the worst batch of the data."""

import gc
import heapq
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from mmengine import Config
from mmengine.dist import all_gather_object

from ...models.build import build_model
from ...ops.dispatch import autocast
from ..distributed import without_collectives
from ..loops.loader import aspect_ratios, collate_function, load_sample
from ..loops.sampler import seed_everything

# The rest is for fragmentation, cuDNN's trials, and a trained detector's many positive RoIs.
_USABLE_SHARE = 0.8
# AdamW's two moments, the averaged model of an EMA hook, and DDP's copy of the gradients.
_COPIES_OF_THE_WEIGHTS = 4
_CROWDED_IMAGES = 2
_DRAWS_PER_IMAGE = 16


def free_memory(device: torch.device) -> int | None:
    """The bytes that this process can use on a GPU. None elsewhere, where nothing is gained."""
    if device.type != "cuda":
        return None
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)


def peak_memory(device: torch.device) -> int:
    """The most bytes held since the last call, which also hands the cached ones back."""
    peak = torch.cuda.max_memory_reserved(device)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(device)
    return peak


def largest_micro_batch(
    cfg: Config,
    dataset: Any,
    sizes: Sequence[int],
    device: torch.device,
    dtype: torch.dtype | None,
) -> int | None:
    """Return the first of `sizes` that fits in every process, or else the last. None off a GPU."""
    if (free := free_memory(device)) is None:
        return None
    model: Any = build_model(cfg).to(device).train()
    weights = sum(p.nbytes for p in model.parameters() if p.requires_grad)
    budget = _USABLE_SHARE * free - _COPIES_OF_THE_WEIGHTS * weights
    tallest, widest, crowded = _worst_samples(dataset)
    collate = collate_function(cfg.train_dataloader, model.data_preprocessor)

    def fits(size: int) -> bool:
        peak_memory(device)
        # The batch is padded to the height of one and the width of the other.
        batch = collate([deepcopy(s) for s in [tallest, widest, *[crowded] * size][:size]])
        try:
            inputs = model.data_preprocessor(batch, True)
            with autocast(device, dtype):
                losses = model(**inputs, mode="loss")
            model.parse_losses(losses)[0].backward()
        except torch.OutOfMemoryError:
            return False
        return peak_memory(device) <= budget

    with without_collectives():  # Many of mmdet's losses average over the processes.
        size = next(filter(fits, sizes[:-1]), sizes[-1])
    model = None
    gc.collect()
    peak_memory(device)
    return min(all_gather_object(size))


def _worst_samples(dataset: Any) -> tuple[Any, Any, Any]:
    """The tallest and the widest sample that augmentation gives, and the one with most objects."""
    # Classifiers and segmentors train on crops of one size.
    indices = [0]
    if (
        hasattr(dataset, "get_cat_ids")
        and "gt_instances" in (load_sample(dataset, 0, []) or dataset[0])["data_samples"]
    ):
        ratios, every = aspect_ratios(dataset), range(len(dataset))
        indices = [int(ratios.argmin()), int(ratios.argmax())]
        indices += heapq.nlargest(_CROWDED_IMAGES, every, key=lambda i: len(dataset.get_cat_ids(i)))
    seed_everything(0)
    worst: list[Any] = []
    for index in list(dict.fromkeys(indices)) * _DRAWS_PER_IMAGE:
        samples = [*worst, load_sample(dataset, index, []) or dataset[index]]
        worst = [max(samples, key=measure) for measure in (_height, _width, _objects)]
    return worst[0], worst[1], worst[2]


def _height(sample: Any) -> int:
    return sample["inputs"].shape[-2]


def _width(sample: Any) -> int:
    return sample["inputs"].shape[-1]


def _objects(sample: Any) -> tuple[int, int]:
    return len(sample["data_samples"].get("gt_instances", ())), sample["inputs"].numel()
