"""mmpretrain's transforms, batch augments and data preprocessor, on whole batches."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from mmpretrain.datasets import transforms
from mmpretrain.models import ClsDataPreprocessor, CutMix, Mixup, RandomBatchAugment
from torch import Tensor

from ...ops.augment.regions import erase_normal, erase_uniform
from .geometry import geometry_rules, has_filter
from .image_batch import ImageBatch
from .packer import NeedsWorkersError, PackedSample, Packer, Results, Rule, Stage
from .pending import Edit, PendingImage
from .preprocessor import FinishesPackedBatches
from .rand_augment import RAND_AUGMENT

_OTHER_LABELS = ("gt_score", "mask", "gt_seg_map", "gt_bboxes", "gt_keypoints")


def _resized_crop(step: Any, results: Results, image: PendingImage) -> None:
    top, left, height, width = step.rand_crop_params(results["img"])
    image.pixels = image.pixels[top : top + height, left : left + width]
    image.resize(step.scale[0], step.scale[1], step.backend, step.interpolation)
    results["img_shape"] = (*image.shape, 3)


def _crop(step: Any, results: Results, image: PendingImage) -> None:
    image.pad(step.padding or 0)  # In black: the step's `padding_mode` is for `pad_if_needed`.
    image.crop(*step.rand_crop_params(image.stand_in))
    results["img_shape"] = (*image.shape, 3)


def _pads_in_black(step: Any) -> bool:
    return isinstance(step.padding, int | None) and step.pad_val == 0 and not step.pad_if_needed


def _erase(step: Any, results: Results, image: PendingImage) -> None:
    """The device draws the noise."""
    edit = None
    if not step.random_disable():
        top, left, height, width = step.random_patch(*image.shape)
        box = (top, left, top + height, left + width)
        deviation = (0, 0, 0) if step.mode == "const" else step.fill_std
        if deviation is None:
            edit = Edit(erase_uniform, box)
        else:
            edit = Edit(erase_normal, (*box, *step.fill_color, *deviation))
    image.edits.append(edit)


class ClsPacker(Packer):
    label_key = "gt_label"
    rules: ClassVar[dict[type, Rule]] = {
        **geometry_rules(),
        transforms.RandomResizedCrop: Rule(Stage.RESIZE, _resized_crop, has_filter),
        transforms.RandomCrop: Rule(Stage.CROP_AND_FLIP, _crop, _pads_in_black),
        transforms.RandAugment: RAND_AUGMENT,
        transforms.RandomErasing: Rule(Stage.EDIT, _erase),
    }

    def is_pack_step(self, step: Any) -> bool:
        is_stock = type(step) is transforms.PackInputs
        return is_stock and step.input_key == "img" and not step.algorithm_keys

    def has_plain_labels(self, results: Results) -> bool:
        is_one_class = isinstance(results.get("gt_label"), int | np.integer)
        return is_one_class and results.keys().isdisjoint(_OTHER_LABELS)

    def collate_labels(self, samples: Sequence[PackedSample]) -> tuple[np.ndarray, Sequence[int]]:
        size, *others = {sample.image.shape for sample in samples}
        if others:  # Padding would count in RandAugment's statistics.
            raise NeedsWorkersError
        return np.array([[sample.label] for sample in samples], np.int64), size


class BatchedPreprocessor(FinishesPackedBatches, ClsDataPreprocessor):
    num_classes: int
    to_rgb: bool

    @property
    def packer(self) -> Packer | None:
        return ClsPacker() if self.pad_size_divisor == 1 and self.num_classes else None

    def finish(self, images: ImageBatch, labels: Tensor, data_samples: list[Any]) -> Tensor:
        inputs = self.normalize(images.render(), self.to_rgb)
        for sample, label in zip(data_samples, labels.unbind(), strict=True):
            sample.set_gt_label(label)
        if self.to_onehot:
            scores = labels.new_zeros(len(labels), self.num_classes).scatter_(1, labels, 1)
            if self.batch_augments is not None:
                inputs, scores = _mix(self.batch_augments, inputs, scores)
            for sample, score in zip(data_samples, scores.unbind(), strict=True):
                sample.set_gt_score(score)
        return inputs


def _mix(augments: Any, inputs: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """The library's mixup and cutmix pair the images on the host, and then wait for the device."""
    if type(augments) is not RandomBatchAugment:
        return augments(inputs, scores)
    augment = augments.augments[np.random.choice(len(augments.augments), p=augments.probs)]
    if type(augment) not in (Mixup, CutMix):
        return augment(inputs, scores) if augment else (inputs, scores.float())
    share = np.random.beta(augment.alpha, augment.alpha)
    partners = torch.randperm(len(inputs), device=inputs.device)
    if type(augment) is CutMix:
        (top, bottom, left, right), share = augment.cutmix_bbox_and_lam(inputs.shape[2:], share)
        patches = inputs[..., top:bottom, left:right]
        patches.copy_(patches.index_select(0, partners))
    else:
        inputs = inputs.index_select(0, partners).lerp_(inputs, share)
    scores = scores.float()
    return inputs, scores.index_select(0, partners).lerp_(scores, share)
