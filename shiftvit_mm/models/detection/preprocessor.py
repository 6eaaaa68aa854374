"""The data preprocessor of a batched detector, whose workers pad the images and the objects."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from mmdet import models as stock
from mmengine.dataset import pseudo_collate

from ...ops.maps import round_up
from ...registry import MODELS
from .padded import GroundTruth, ground_truth, has_bitmaps


@dataclass(frozen=True)
class _PadBatch:
    """Collates samples into a few tensors. The images keep their bytes."""

    divisor: int
    swaps_channels: bool
    with_masks: bool

    def __call__(self, items: list[dict[str, Any]]) -> dict[str, Any]:
        samples = [item["data_samples"] for item in items]
        if self.with_masks and not has_bitmaps(samples):
            return pseudo_collate(items)
        images = [item["inputs"].numpy() for item in items]
        sizes = np.array([image.shape[1:] for image in images])
        pad_shapes = np.array([[round_up(side, self.divisor) for side in size] for size in sizes])
        height, width = pad_shapes.max(0).tolist()
        batch = np.zeros((len(images), len(images[0]), height, width), np.result_type(*images))
        for slot, image, sample, shape in zip(batch, images, samples, pad_shapes, strict=True):
            slot[:, : image.shape[1], : image.shape[2]] = (
                image[::-1] if self.swaps_channels else image
            )
            sample.set_metainfo(dict(pad_shape=shape.tolist()))
        return dict(
            inputs=torch.from_numpy(batch),
            sizes=torch.from_numpy(sizes),
            data_samples=ground_truth(samples, self.with_masks)._replace(canvas=(height, width)),
        )


@MODELS.register_module()
class DetDataPreprocessor(stock.DetDataPreprocessor):
    """mmdet's `DetDataPreprocessor`, with its arguments. It also takes batches that come padded.

    Attributes:
        collate: If not None, the training loader's workers use it to pad each batch.
    """

    collate: _PadBatch | None = None

    def pad_in_workers(self, with_masks: bool) -> None:
        """Give a detector that can take one a `GroundTruth`, unless a setting needs the samples."""
        pads_masks = self.pad_mask and self.mask_pad_value == 0
        if self.batch_augments is None and (pads_masks or not with_masks):
            self.collate = _PadBatch(self.pad_size_divisor, self._channel_conversion, with_masks)

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        if not isinstance(data.get("data_samples"), GroundTruth):
            return super().forward(data, training)
        data = self.cast_data(data)
        images = data["inputs"].float()
        if hasattr(self, "mean"):
            images = (images - self.mean).div_(self.std)
        below, beside = (
            torch.arange(side, device=images.device) >= size[:, None]
            for side, size in zip(images.shape[2:], data["sizes"].T, strict=True)
        )
        padding = below[:, None, :, None] | beside[:, None, None]
        images = images.masked_fill(padding, self.pad_value)
        return dict(inputs=images, data_samples=data["data_samples"])
