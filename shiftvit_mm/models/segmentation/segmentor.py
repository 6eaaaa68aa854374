"""A segmentor that can label an image without holding its logits at the image's size."""

import torch
from mmengine.config import ConfigDict
from mmengine.structures import PixelData
from mmseg.models import segmentors as stock
from mmseg.structures import SegDataSample
from torch import Tensor, nn

from ...ops.sparse_matmul import bilinear_matrix
from ...ops.upsampled import resampled_argmax
from ...registry import MODELS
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

    def predict(
        self, inputs: Tensor, data_samples: list[SegDataSample] | None = None
    ) -> list[SegDataSample]:
        # Tiles are blended by their logits.
        if data_samples is None or data_samples[0].get("is_tile") or not self._skips_logits():
            return super().predict(inputs, data_samples)
        logits = to_nhwc(self.decode_head(self.extract_feat(inputs))).detach().float()
        first = data_samples[0].metainfo
        padded = first.get("pad_shape", first["img_shape"])
        for image_logits, sample in zip(logits, data_samples, strict=True):
            with torch.autocast("cpu", enabled=False):
                down, across = (
                    self._resampler(axis, image_logits.shape[axis], padded[axis], sample.metainfo)
                    for axis in (0, 1)
                )
            sample.pred_sem_seg = PixelData(data=resampled_argmax(image_logits, down, across)[None])
        return data_samples

    def _skips_logits(self) -> bool:
        return (
            self.test_cfg.get("labels_only", False)
            and self.test_cfg.mode == "whole"
            and self.out_channels > 1
            and isinstance(self.decode_head, UPerHead | FCNHead)
        )

    def _resampler(self, axis: int, source: int, padded: int, meta: dict) -> Tensor:
        """mmseg's steps along one axis, as one matrix: upsample, unpad, flip back and resize."""
        left, right, top, bottom = meta.get("img_padding_size", meta.get("padding_size", [0] * 4))
        before, after, flip = [(top, bottom, "vertical"), (left, right, "horizontal")][axis]
        matrix = bilinear_matrix(source, padded, self.align_corners)[before : padded - after]
        if meta.get("flip") and meta["flip_direction"] == flip:
            matrix = matrix.flip(0)
        return bilinear_matrix(len(matrix), meta["ori_shape"][axis], self.align_corners) @ matrix
