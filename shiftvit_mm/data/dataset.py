"""The dataset and the image loader that all three tasks build on."""

from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from typing import Any, ClassVar

import numpy as np
from mmengine.dataset import BaseDataset

from ..registry import TRANSFORMS
from ..utils.config import steps_named
from .classes import match_labels, palette_for
from .corpus import Corpus, Sample
from .images import UnreadableImageError, decode_image
from .reading import read_corpus
from .source import Source


class CorpusDataset(BaseDataset):
    """One split of a checked dataset.

    The pipeline's loading steps are swapped for ours here and not in the config, where the
    libraries' inferencers look for them by name.

    Args:
        source: Where the dataset lies, as `Source.to_config` writes it.
        split: "train" or "val".
        classes: The model's class names in its own order, if that is not the data's.
        pipeline: The transforms.
        corpus: The dataset, if it has been read already.
        **options: Those of mmengine's `BaseDataset`, such as `filter_cfg` and `indices`.
    """

    # The format of the library's own dataset class, and of a `source` that names none.
    default_format: ClassVar[str]

    def __init__(
        self,
        source: Mapping[str, Any],
        split: str,
        classes: Sequence[str] | None = None,
        pipeline: Sequence[Any] = (),
        corpus: Corpus | None = None,
        **options: Any,
    ) -> None:
        self._source = Source.from_config(source, self.default_format)
        self._split, self._classes, self._corpus = split, classes, corpus
        pipeline = deepcopy(pipeline)
        for step in steps_named("LoadImageFromFile", pipeline):
            if step.get("color_type", "color") == "color":
                to_float32 = step.get("to_float32", False)
                step.clear()
                step.update(type="shiftvit_mm.LoadImage", to_float32=to_float32)
        for step in steps_named("LoadAnnotations", pipeline):
            self.swap_label_loader(step)
        super().__init__(pipeline=pipeline, serialize_data=False, **options)

    def swap_label_loader(self, step: dict[str, Any]) -> None:
        """Edit a `LoadAnnotations` step in place."""

    def load_metainfo(self, corpus: Any, split: str, classes: list[str]) -> dict[str, Any]:
        """Keep what the task needs of the corpus, and return more metainfo."""
        return {}

    def annotations(self, sample: Sample) -> dict[str, Any]:
        """Return the sample's labels in the form of the task's library."""
        raise NotImplementedError

    def load_data_list(self) -> Any:
        # Loader workers need only this split.
        corpus, self._corpus = self._corpus or read_corpus(self._source), None
        classes = list(self._classes or corpus.classes)
        self.samples = corpus.splits[self._split]
        self.labels = match_labels(corpus, classes)
        self._metainfo.update(classes=classes, palette=palette_for(corpus, classes))
        self._metainfo.update(self.load_metainfo(corpus, self._split, classes))
        if corpus.held_out:
            self._metainfo["held_out"] = [corpus.held_out_digest, self._source.digest]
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
            **self.annotations(sample),
        )

    def get_cat_ids(self, idx: int) -> list[int]:
        self.full_init()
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
class LoadImage:
    """Reads an image in the orientation of its labels.

    Args:
        to_float32: Whether to convert the pixels from uint8.
    """

    def __init__(self, to_float32: bool = False) -> None:
        self.to_float32 = to_float32

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        path = results["img_path"]
        image = decode_image(path, upright=results["upright"])
        if image.shape[:2] != (results["height"], results["width"]):
            raise UnreadableImageError(path, "is not of the size that was checked. Save it again.")
        results["img"] = image.astype(np.float32) if self.to_float32 else image
        results["img_shape"] = results["ori_shape"] = image.shape[:2]
        return results
