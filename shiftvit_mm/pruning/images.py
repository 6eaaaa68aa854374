"""Stream a sample of a config's training images, prepared as for testing."""

import copy
import random
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from mmengine import Config
from mmengine.registry import DATASETS
from torch import Tensor
from torch.utils.data import DataLoader

from ..data import PreparedData
from ..engine.resolve.workers import fit_workers
from ..errors import UserError
from ..models.build import config_errors
from ..ops.dispatch import select_device
from ..utils.config import dataset_parent
from ..utils.console import progress_bar


class TrainingImages:
    """Every pass gives the same images, at most `limit` of them, and holds one batch at a time."""

    def __init__(self, cfg: Config, data: PreparedData, limit: int, seed: int) -> None:
        if limit < 2:
            raise UserError(f"--images is {limit}. A deviation needs at least 2.")
        cfg = copy.deepcopy(cfg)
        fit_workers(cfg, "test_dataloader", select_device())
        testing = cfg.test_dataloader
        settings = dataset_parent(cfg.train_dataloader)["dataset"]
        settings["pipeline"] = dataset_parent(testing)["dataset"]["pipeline"]
        with config_errors("training data"):
            dataset = DATASETS.build(data.bind(settings))
        self.count = min(limit, len(dataset))
        self._loader = DataLoader(
            dataset,
            batch_size=testing.get("batch_size", 1),
            sampler=random.Random(seed).sample(range(len(dataset)), self.count),
            num_workers=testing.num_workers,
            collate_fn=_inputs,
        )

    def batches(self, model: Any) -> Iterator[Tensor]:
        for images in progress_bar(self._loader, desc="images", unit="batch", leave=False):
            # Padding to a neighbour's size would enter the statistics.
            for _, equals in groupby(images, key=lambda image: image.shape):
                yield model.data_preprocessor({"inputs": list(equals)})["inputs"]


def _inputs(samples: list[dict[str, Any]]) -> list[Tensor]:
    return [sample["inputs"] for sample in samples]
