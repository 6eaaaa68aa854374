"""The dataset and the image loader that all three tasks build on."""

import warnings
from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from typing import Any, ClassVar

import numpy as np
from mmengine.dataset import BaseDataset

from ..registry import TRANSFORMS
from ..utils.config import steps_named
from .choices import Choices
from .classes import match_labels, palette_for
from .corpus import Corpus, Sample
from .images import EIGHT_BIT, UnreadableImageError, decode_image, decode_plain
from .pixels import MID_GREY, PixelFormat
from .reading import read_corpus
from .source import Source
from .tiles import TileSpec, build_tiler, reads_files, require_tiles


class CorpusDataset(BaseDataset):
    """One split of a checked dataset.

    The pipeline's loading steps are swapped for ours here and not in the config, where the
    libraries' inferencers look for them by name.

    Args:
        source: Where the dataset lies, as `Source.to_config` writes it.
        split: "train" or "val".
        classes: The model's class names in its own order, if that is not the data's.
        pipeline: The transforms.
        choices: What the training data decided, as `Choices.to_dict` writes it.
        tile_side: With tiles, the side of a training crop in the image's pixels.
        corpus: The dataset, if it has been read already.
        **options: Those of mmengine's `BaseDataset`, such as `filter_cfg` and `indices`.
    """

    # The format of the library's own dataset class, and of a `source` that names none.
    default_format: ClassVar[str]
    # None for a task that cannot work in tiles.
    tiles: ClassVar[TileSpec | None] = None

    def __init__(
        self,
        source: Mapping[str, Any],
        split: str,
        classes: Sequence[str] | None = None,
        pipeline: Sequence[Any] = (),
        corpus: Corpus | None = None,
        choices: Mapping[str, Any] | None = None,
        tile_side: int | None = None,
        **options: Any,
    ) -> None:
        self._source = Source.from_config(source, self.default_format)
        self._split, self._classes, self._corpus = split, classes, corpus
        self._choices = Choices.from_dict(choices or {})
        loader = dict(pixels=self._choices, blank_if_damaged=options.get("test_mode", False))
        pipeline = deepcopy(pipeline)
        for step in steps_named("LoadImageFromFile", pipeline):
            if step.get("color_type", "color") == "color":
                to_float32 = step.get("to_float32", False)
                step.clear()
                step.update(type="shiftvit_mm.LoadImage", to_float32=to_float32, **loader)
        for step in steps_named("LoadAnnotations", pipeline):
            self.swap_label_loader(step)
        self._tile_side, self.tiler = tile_side, None
        if tile_side:
            pipeline = require_tiles(self.tiles).with_crop(list(pipeline), tile_side)
        elif self._choices.tile:
            self.tiler = build_tiler(self.tiles, pipeline, self._choices.training_scale)
            # The validation loop hands the whole image to the tiler, which does the other steps.
            pipeline = [*filter(reads_files, pipeline), pipeline[-1]]
            for step in steps_named("LoadImage", pipeline):
                step["to_float32"] = False
        super().__init__(pipeline=pipeline, serialize_data=False, **options)

    @staticmethod
    def task_choices(corpus: Corpus) -> dict[str, Any]:
        """Return the fields of `Choices` that the data decides for this task alone."""
        return {}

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
        if choices := self._choices.to_dict():
            self._metainfo["choices"] = choices
        return np.arange(len(self.samples))

    def kept_images(self) -> np.ndarray:
        """Return the indices of the samples that pass `filter_cfg`."""
        return np.arange(len(self.samples))

    def filter_data(self) -> Any:
        kept = self.kept_images()
        if not self._tile_side:
            return kept
        # An epoch has as many crops of an image as would cover it.
        crops = np.ceil(self.samples.sizes[kept] / self._tile_side).prod(axis=1)
        return kept.repeat(crops.astype(int))

    def get_data_info(self, idx: int) -> dict[str, Any]:
        self.full_init()
        sample = self.samples[self.data_list[idx]]
        return dict(
            img_path=sample.path,
            width=sample.width,
            height=sample.height,
            upright=sample.upright,
            is_plain=bool(self.samples.is_plain[self.data_list[idx]]),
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
        return np.ones(len(width)) if self._tile_side else width / height


@TRANSFORMS.register_module()
class LoadImage:
    """Reads an image as 8-bit BGR, in the orientation of its labels.

    Args:
        to_float32: Whether to convert the pixels from uint8.
        pixels: How bands and intensities become colours.
        blank_if_damaged: Whether to warn and give a grey image, and not raise an
            `UnreadableImageError`. The image is then scored as one in which nothing is seen.
    """

    def __init__(
        self,
        to_float32: bool = False,
        pixels: PixelFormat = EIGHT_BIT,
        blank_if_damaged: bool = False,
    ) -> None:
        self.to_float32, self.pixels, self.blank_if_damaged = to_float32, pixels, blank_if_damaged

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        try:
            image = self._read(results)
        except UnreadableImageError as error:
            if not self.blank_if_damaged:
                raise
            warnings.warn(f"{error} Until then it is scored as a blank image.", stacklevel=1)
            image = np.full((results["height"], results["width"], 3), MID_GREY, np.uint8)
        results["img"] = image.astype(np.float32) if self.to_float32 else image
        results["img_shape"] = results["ori_shape"] = image.shape[:2]
        return results

    def _read(self, results: dict[str, Any]) -> np.ndarray:
        path = results["img_path"]
        if results["is_plain"] and not self.pixels.bands:
            image = decode_plain(path)
        else:
            image = decode_image(path, upright=results["upright"], pixels=self.pixels)
        if image.shape != (results["height"], results["width"], 3):
            raise UnreadableImageError(path, "is not of the size that was checked. Save it again.")
        return image
