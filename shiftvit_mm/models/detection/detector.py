"""The detectors, which hand a padded batch from the loader to their heads."""

from typing import Any

from mmdet import models as stock
from torch import Tensor

from ...registry import MODELS
from .fpn import FPN
from .padded import GroundTruth, Samples
from .preprocessor import DetDataPreprocessor
from .roi_head import CascadeRoIHead, StandardRoIHead
from .rpn_head import RPNHead


class _BatchedDetector(stock.TwoStageDetector):
    # However small an image is, its RoIs take as much memory as about this many pixels.
    least_pixels_per_image = 2**20

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        rpn_head, roi_head = (getattr(self, name, None) for name in ("rpn_head", "roi_head"))
        if not (type(rpn_head) is RPNHead and type(roi_head) in (StandardRoIHead, CascadeRoIHead)):
            return
        # `compat/float32_boxes.py` reads this: these heads keep their boxes in float32 themselves.
        self.takes_16_bit_maps = self.roi_head.takes_16_bit_maps()
        if self.takes_16_bit_maps and isinstance(neck := getattr(self, "neck", None), FPN):
            neck.contiguous_outputs = False  # None of mmcv's ops reads them as they are.
        if (
            type(self) in (MaskRCNN, CascadeRCNN)  # A subclass may want the data samples.
            and type(self.data_preprocessor) is DetDataPreprocessor
            and self.train_cfg
            and rpn_head.trains_in_batches(self.train_cfg.get("rpn_proposal"))
            and self.roi_head.trains_in_batches()
        ):
            self.data_preprocessor.pad_in_workers(self.roi_head.with_mask)

    @property
    def scores_in_batches(self) -> bool:
        """Whether it predicts no bitmaps, so that many images' results fit on a device."""
        head = self.roi_head
        return not head.with_mask or head.test_cfg.get("mask_format") == "rle"

    def loss(self, batch_inputs: Tensor, batch_data_samples: Samples) -> dict[str, Tensor]:
        if not isinstance(batch_data_samples, GroundTruth):
            return super().loss(batch_inputs, batch_data_samples)
        x, cfg = self.extract_feat(batch_inputs), self.train_cfg.get("rpn_proposal")
        losses, proposals = self.rpn_head.loss_and_predict(x, batch_data_samples, cfg)
        return losses | self.roi_head.loss(x, proposals, batch_data_samples)


@MODELS.register_module()
class MaskRCNN(_BatchedDetector, stock.MaskRCNN):
    """mmdet's `MaskRCNN`, with its arguments. With our heads, a step never waits for the device."""


@MODELS.register_module()
class CascadeRCNN(_BatchedDetector, stock.CascadeRCNN):
    """mmdet's `CascadeRCNN`, with its arguments. With our heads, a step never waits either."""
