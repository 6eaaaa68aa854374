"""A segmentor that can label an image without holding its logits at the image's size."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.structures import PixelData
from mmseg.models import segmentors as stock
from mmseg.structures import SegDataSample
from torch import Tensor, nn

from ...ops.sparse_matmul import bilinear_matrix, per_device
from ...ops.upsampled import Resampled, resampled_argmax
from ...registry import MODELS
from ...utils.groups import equal_groups
from ..head_layers import to_nhwc
from .heads import FCNHead, UPerHead


def use_labels_only(model: nn.Module) -> None:
    """Make a segmentor predict `pred_sem_seg` without `seg_logits`.

    Args:
        model: Our `EncoderDecoder`. Any other model is left as it is, and so is one wrapped for
            test-time augmentation.
    """
    if isinstance(model, EncoderDecoder):
        model.test_cfg = ConfigDict(model.test_cfg, labels_only=True)


@MODELS.register_module()
class EncoderDecoder(stock.EncoderDecoder):
    """mmseg's `EncoderDecoder`, with its arguments. `test_cfg` also takes `labels_only`."""

    use_compact_outputs = use_labels_only

    @property
    def scores_in_batches(self) -> bool:
        """Whether it predicts labels alone, so that many images' results fit on a device."""
        return self.test_cfg.get("labels_only", False) and self.resamples_logits

    @property
    def resamples_logits(self) -> bool:
        """Whether `resampled_logits` gives what mmseg would."""
        return (
            self.test_cfg.mode == "whole"
            and self.out_channels > 1
            and isinstance(self.decode_head, UPerHead | FCNHead)
        )

    def test_step(self, data: dict[str, Any]) -> list[SegDataSample]:
        return self(**self.preprocess(data), mode="predict")

    def preprocess(self, data: dict[str, Any]) -> dict[str, Any]:
        """The data preprocessor's result at test time, without its copies for each image."""
        preprocessor, images = self.data_preprocessor, data["inputs"]
        is_known = type(preprocessor).__module__.startswith(("mmseg.", "shiftvit_mm."))
        if not is_known or preprocessor.test_cfg or len({image.shape for image in images}) > 1:
            return preprocessor(data, False)
        # Without padding it treats each pixel alike, so the batch can pass as one tall image.
        tall = preprocessor(dict(inputs=[torch.cat(list(images), dim=1)]), False)["inputs"]
        inputs = tall[0].unflatten(1, (len(images), -1)).transpose(0, 1)
        samples = data.get("data_samples")
        samples = samples and [sample.to(inputs.device, non_blocking=True) for sample in samples]
        return dict(inputs=inputs, data_samples=samples)

    def predict(
        self, inputs: Tensor, data_samples: list[SegDataSample] | None = None
    ) -> list[SegDataSample]:
        # Tiles are blended by their logits.
        if data_samples is None or data_samples[0].get("is_tile") or not self.scores_in_batches:
            return super().predict(inputs, data_samples)
        views = self.resampled_logits(inputs, data_samples)
        for view, sample in zip(views, data_samples, strict=True):
            sample.pred_sem_seg = PixelData(data=resampled_argmax([view])[None])
        return data_samples

    def resampled_logits(
        self, inputs: Tensor, data_samples: list[SegDataSample]
    ) -> list[Resampled]:
        """Each image's logits at the head's stride, with their way to its original size."""
        logits = to_nhwc(self.decode_head(self.extract_feat(inputs))).detach().float()
        first = data_samples[0].metainfo
        padded = first.get("pad_shape", first["img_shape"])

        def matrices(meta: dict[str, Any]) -> Iterator[Tensor]:
            padding = meta.get("img_padding_size", meta.get("padding_size", [0] * 4))
            for axis, direction in enumerate(("vertical", "horizontal")):
                before, after = padding[:2] if axis else padding[2:]
                sizes = logits.shape[1 + axis], padded[axis], meta["ori_shape"][axis]
                flips = bool(meta.get("flip")) and meta["flip_direction"] == direction
                yield _resampler(logits.device, *sizes, before, after, flips, self.align_corners)

        return [
            Resampled(image, *matrices(sample.metainfo))
            for image, sample in zip(logits, data_samples, strict=True)
        ]


@per_device
def _resampler(
    device: torch.device,
    source: int,
    padded: int,
    original: int,
    before: int,
    after: int,
    flips: bool,
    align_corners: bool,
) -> Tensor:
    """mmseg's steps along one axis, as one matrix: upsample, unpad, flip back and resize."""
    matrix = bilinear_matrix(device, source, padded, align_corners)[before : padded - after]
    matrix = matrix.flip(0) if flips else matrix
    return bilinear_matrix(device, len(matrix), original, align_corners) @ matrix


@MODELS.register_module()
class SegTTAModel(stock.SegTTAModel):
    """mmseg's `SegTTAModel`, with its arguments. Around our segmentor it predicts labels alone.

    Views of one size share a pass, and no view's logits are held at the image's size.
    """

    @property
    def scores_in_batches(self) -> bool:
        return isinstance(self.module, EncoderDecoder) and self.module.resamples_logits

    def test_step(self, data: dict[str, Any]) -> list[SegDataSample]:
        if not self.scores_in_batches:
            return super().test_step(data)
        count = len(data["inputs"][0])
        images, samples = (list(chain(*data[key])) for key in ("inputs", "data_samples"))
        views: dict[int, Resampled] = {}
        for group in equal_groups(image.shape for image in images):
            part = dict(
                inputs=[images[index] for index in group],
                data_samples=[SegDataSample(metainfo=samples[index].metainfo) for index in group],
            )
            found = self.module.resampled_logits(**self.module.preprocess(part))
            views.update(zip(group, found, strict=True))
        device = views[0].logits.device
        results = [sample.to(device, non_blocking=True) for sample in samples[:count]]
        for number, result in enumerate(results):
            labels = resampled_argmax([views[index] for index in range(number, len(views), count)])
            result.pred_sem_seg = PixelData(data=labels[None])
        return results
