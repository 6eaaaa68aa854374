"""NMS and RoI pooling in the forms that ONNX has."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import roi_align


def batched_nms(
    boxes: Tensor, scores: Tensor, groups: Tensor, min_score: Tensor, iou: float, max_boxes: int
) -> Tensor:
    """The indices, best first, of the boxes above `min_score` that survive NMS in their group."""
    apart = boxes + groups[:, None] * (boxes.max() + 1)
    return _nms(apart, scores, min_score, iou, max_boxes)


@torch.library.custom_op("shiftvit_mm::nms", mutates_args=())
def _nms(boxes: Tensor, scores: Tensor, min_score: Tensor, iou: float, max_boxes: int) -> Tensor:
    """Unlike torchvision's, this one tells ONNX Runtime when it may stop."""
    raise NotImplementedError("This operator exists only to be translated to ONNX.")


@_nms.register_fake
def _(boxes: Tensor, scores: Tensor, min_score: Tensor, iou: float, max_boxes: int) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def nms_in_onnx(boxes: Any, scores: Any, min_score: Any, iou: float, max_boxes: int) -> Any:
    import onnxscript

    op: Any = onnxscript.opset18  # It takes plain numbers too, which its annotations deny.
    selected = op.NonMaxSuppression(
        op.Unsqueeze(boxes, [0]), op.Unsqueeze(scores, [0, 1]), [max_boxes], [iou], min_score
    )
    return op.Gather(selected, 2, axis=1)


def extract_roi_feats(extractor: Any, maps: Sequence[Tensor], boxes: Tensor) -> Tensor:
    """RoIAlign each box on the pyramid level that suits its size."""
    sides = (boxes[:, 2:] - boxes[:, :2]).unbind(1)
    octaves = torch.log2((sides[0] * sides[1]).sqrt() / extractor.finest_scale + 1e-6)
    levels = octaves.floor().clamp(0, len(extractor.roi_layers) - 1)
    rois = torch.cat([torch.zeros_like(boxes[:, :1]), boxes], dim=1)
    pooled, places = [], []
    for level, layer in enumerate(extractor.roi_layers):
        places.append((levels == level).nonzero()[:, 0])
        settings = layer.output_size, layer.spatial_scale, layer.sampling_ratio, layer.aligned
        pooled.append(roi_align(maps[level], rois.index_select(0, places[-1]), *settings))
    order = torch.cat(places)
    rows = torch.arange(order.shape[0])
    inverse = torch.zeros_like(levels, dtype=torch.int64).scatter(0, order, rows)
    return torch.cat(pooled).index_select(0, inverse)
