"""mmseg's transforms and data preprocessor, on whole batches.

Label maps are resized and cut in the workers, since `cat_max_ratio` has to look at them there.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, ClassVar

import cv2
import numpy as np
from mmengine.structures import PixelData
from mmseg.datasets import transforms
from mmseg.models import SegDataPreProcessor
from torch import Tensor

from ...ops.augment.colour import adjust_hsv
from .geometry import geometry_rules
from .image_batch import ImageBatch
from .packer import PackedSample, Packer, Results, Rule, Stage, is_bytes
from .pending import LEVELS, Edit, PendingImage, table_edit
from .preprocessor import FinishesPackedBatches

# After this many crops that one class fills, mmseg takes the next one unseen.
_CROP_TRIES = 10
_OTHER_LABELS = ("gt_edge_map", "gt_depth_map", "gt_bboxes", "gt_keypoints")


def _crop(step: Any, results: Results, image: PendingImage) -> None:
    """As the step does, but for a histogram where it sorts the labels of each crop."""
    anywhere, labels = copy(step), results["gt_seg_map"]
    anywhere.cat_max_ratio = 1.0
    box = anywhere.crop_bbox(results)
    for _ in range(_CROP_TRIES if step.cat_max_ratio < 1 else 0):
        areas = cv2.calcHist([step.crop(labels, box)], [0], None, [256], [0, 256]).ravel()
        areas = areas[(areas > 0) & (step.ignore_index != LEVELS)].astype(float)
        if len(areas) > 1 and areas.max() / areas.sum() < step.cat_max_ratio:
            break
        box = anywhere.crop_bbox(results)
    image.crop(box[0], box[2], *step.crop_size)
    results.update(gt_seg_map=step.crop(labels, box), img_shape=image.shape)


def _distort(step: Any, results: Results, image: PendingImage) -> None:
    """Brightness and contrast treat each level alike, so the step's own methods make tables."""
    before = step.brightness(LEVELS)
    is_contrast_first = np.random.randint(2)
    if is_contrast_first:
        before = step.contrast(before)
    saturation = hue = None
    if np.random.randint(2):
        factor = np.random.uniform(step.saturation_lower, step.saturation_upper)
        saturation = Edit(adjust_hsv, (factor, 0))
    if np.random.randint(2):
        hue = Edit(adjust_hsv, (1, np.random.randint(-step.hue_delta, step.hue_delta)))
    after = LEVELS if is_contrast_first else step.contrast(LEVELS)
    image.edits += [table_edit(before), saturation, hue, table_edit(after)]


@dataclass(frozen=True)
class SegPacker(Packer):
    """Pads a batch to at least `size`, and then to a multiple of `divisor`."""

    size: Sequence[int]
    divisor: int
    pad_label: int

    label_key = "gt_seg_map"
    rules: ClassVar[dict[type, Rule]] = {
        **geometry_rules(transforms.Resize, transforms.RandomFlip),
        transforms.RandomCrop: Rule(Stage.CROP_AND_FLIP, _crop),
        transforms.PhotoMetricDistortion: Rule(Stage.EDIT, _distort),
    }

    def is_pack_step(self, step: Any) -> bool:
        return type(step) is transforms.PackSegInputs

    def has_plain_labels(self, results: Results) -> bool:
        labels = results.get("gt_seg_map")
        return (
            is_bytes(labels)
            and labels.shape == results["img"].shape[:2]
            and results.get("seg_fields") == ["gt_seg_map"]
            and results.keys().isdisjoint(_OTHER_LABELS)
        )

    def collate_labels(self, samples: Sequence[PackedSample]) -> tuple[np.ndarray, Sequence[int]]:
        largest = np.max([self.size, *(sample.image.shape for sample in samples)], axis=0)
        size = tuple((-(-largest // self.divisor) * self.divisor).tolist())
        labels = np.full((len(samples), 1, *size), self.pad_label, np.uint8)
        for padded, sample in zip(labels, samples, strict=True):
            height, width = shape = sample.image.shape
            padded[0, :height, :width] = sample.label
            padding = (0, size[1] - width, 0, size[0] - height)
            sample.data_sample.set_metainfo(
                dict(img_shape=shape, pad_shape=size, padding_size=padding)
            )
        return labels, size


class BatchedPreprocessor(FinishesPackedBatches, SegDataPreProcessor):
    size: Sequence[int] | None
    size_divisor: int | None
    pad_val: float
    seg_pad_val: int
    channel_conversion: bool

    @property
    def packer(self) -> Packer | None:
        has_one_size = (self.size is None) != (self.size_divisor is None)
        if not has_one_size or self.batch_augments or self.seg_pad_val not in range(256):
            return None
        return SegPacker(self.size or (0, 0), self.size_divisor or 1, self.seg_pad_val)

    def finish(self, images: ImageBatch, labels: Tensor, data_samples: list[Any]) -> Tensor:
        for sample, label_map in zip(data_samples, labels.long().unbind(), strict=True):
            sample.gt_sem_seg = PixelData(data=label_map)
        inputs = self.normalize(images.render(), self.channel_conversion)
        return inputs.masked_fill_(images.padding(), self.pad_val)
