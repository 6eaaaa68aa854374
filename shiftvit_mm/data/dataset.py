"""The dataset and the image loader that all three tasks build on."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, ClassVar

import numpy as np
from mmengine.dataset import BaseDataset

from ..errors import UserError
from ..registry import TRANSFORMS
from ..tasks import Task
from .classes import match_labels, palette_for
from .corpus import Sample
from .images import decode_image, read_image
from .reading import shared_corpus
from .source import Source


class CorpusDataset(BaseDataset):
    """One split of a checked dataset. `classes` is the model's own order, if it has one."""

    task: ClassVar[Task]

    def __init__(
        self,
        source: Mapping[str, Any],
        split: str,
        classes: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        corpus = shared_corpus(self.task, Source.from_config(source))
        classes = list(classes or corpus.classes)
        self.samples = corpus.splits[split]
        self.labels = match_labels(corpus, classes)
        metainfo = dict(classes=classes, palette=palette_for(corpus, classes))
        if corpus.held_out:
            metainfo["held_out"] = [corpus.held_out_digest]
        metainfo |= self.adopt(corpus, split, classes)
        super().__init__(metainfo=metainfo, serialize_data=False, **options)

    def adopt(self, corpus: Any, split: str, classes: list[str]) -> dict[str, Any]:
        """Keep what the task needs of the corpus, and return more metainfo."""
        return {}

    def describe(self, sample: Sample) -> dict[str, Any]:
        """Return the sample's labels in the form of the task's library."""
        raise NotImplementedError

    def load_data_list(self) -> Any:
        return np.arange(len(self.samples))

    def get_data_info(self, idx: int) -> dict[str, Any]:
        self.full_init()
        sample = self.samples[self.data_list[idx]]
        return dict(
            img_path=sample.path,
            width=sample.width,
            height=sample.height,
            upright=sample.upright,
            sample_idx=idx % len(self.data_list),
            **self.describe(sample),
        )

    def get_cat_ids(self, idx: int) -> list[int]:
        return [self.labels[label] for label in self.samples[self.data_list[idx]].labels]

    def get_subset(self, indices: Sequence[int] | int) -> "CorpusDataset":
        subset = copy(self)
        subset.get_subset_(indices)
        return subset

    @property
    def aspect_ratios(self) -> np.ndarray:
        self.full_init()
        width, height = self.samples.sizes[self.data_list].T
        return width / height


@TRANSFORMS.register_module()
class LoadImageFromFile:
    """Reads an image the way up that its labels lie."""

    def __init__(self, to_float32: bool = False) -> None:
        self.to_float32 = to_float32

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        path, upright = results["img_path"], results.get("upright")
        image = read_image(path) if upright is None else decode_image(path, upright=upright)
        if upright is not None and image.shape[:2] != (results["height"], results["width"]):
            raise UserError(f"{path} is not of the size that was checked. Save it again.")
        results["img"] = image.astype(np.float32) if self.to_float32 else image
        results["img_shape"] = results["ori_shape"] = image.shape[:2]
        return results
