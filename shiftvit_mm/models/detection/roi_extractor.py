"""RoI pooling that reads and writes channels-last maps."""

from collections.abc import Sequence

import torch
from mmcv.ops import RoIAlign
from mmdet import models as stock
from torch import Tensor

from ...ops.detection.roi_align import roi_align
from ...ops.modes import is_capturing
from ...registry import MODELS
from ..head_layers import to_nchw, to_nhwc


@MODELS.register_module()
class SingleRoIExtractor(stock.SingleRoIExtractor):
    """mmdet's `SingleRoIExtractor`, with its arguments. It pools from all levels in one call.

    An RoI of image -1 is padding, whose features are finite and mean nothing.
    """

    def forward(
        self, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: float | None = None
    ) -> Tensor:
        if not self._has_fast_path() or roi_scale_factor is not None:
            # mmcv's compiled kernel ignores strides, and mmdet gives the RoIs the maps' type.
            feats = [x.contiguous().to(rois.dtype) for x in feats]
            rois = torch.cat([rois[:, :1].clamp(min=0), rois[:, 1:]], dim=1)
            return super().forward(feats, rois, roi_scale_factor)
        # A diverged model's boxes must reach the loss, which reports it.
        rois = rois.detach().nan_to_num(0, 0, 0)
        levels = self.map_roi_levels(rois, len(feats)).clamp(0, len(feats) - 1)
        levels = levels.where(rois[:, 0] >= 0, -1)
        layers = self.roi_layers[: len(feats)]
        maps = [to_nhwc(x) for x in feats[: len(layers)]]
        scales = [layer.spatial_scale for layer in layers]
        return to_nchw(roi_align(maps, rois, levels, scales, layers[0].output_size))

    def _has_fast_path(self) -> bool:
        layer = self.roi_layers[0]
        return (
            not is_capturing()
            and type(layer) is RoIAlign
            and (layer.aligned, layer.sampling_ratio, layer.pool_mode) == (True, 0, "avg")
        )
