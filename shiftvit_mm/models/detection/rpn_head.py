"""The region proposal head. Its loss reads 256 anchors an image, so only those get gradients."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet import models as stock
from mmdet.models.task_modules import RandomSampler
from mmdet.models.utils import unpack_gt_instances
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor

from ...ops.linear import linear
from ...ops.modes import is_capturing
from ...registry import MODELS
from ..head_layers import Conv2d, to_nchw, to_nhwc


@MODELS.register_module()
class RPNHead(stock.RPNHead):
    """mmdet's `RPNHead`, with its arguments. Its loss is computed at the sampled anchors only."""

    def _init_layers(self) -> None:
        super()._init_layers()
        if self.num_convs == 1:
            self.rpn_conv = Conv2d(self.in_channels, self.feat_channels, 3, padding=1)

    def forward_single(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if is_capturing() or self.num_convs > 1:
            return super().forward_single(x)
        scores, deltas = self._cls_and_reg(to_nhwc(self.rpn_conv(x)))
        return to_nchw(scores), to_nchw(deltas)

    def _cls_and_reg(self, hidden: Tensor) -> tuple[Tensor, ...]:
        layers = self.rpn_cls, self.rpn_reg
        weight = torch.cat([layer.weight.flatten(1) for layer in layers])
        bias = torch.cat([layer.bias for layer in layers])
        # Float32 under autocast too, for `loss`, which does not go through `forward`.
        both = linear(hidden.relu_(), weight, bias).float()
        return both.split([layer.out_channels for layer in layers], dim=-1)

    def loss_and_predict(
        self,
        x: Sequence[Tensor],
        batch_data_samples: list[DetDataSample],
        proposal_cfg: ConfigDict | None = None,
    ) -> tuple[dict, list[InstanceData]]:
        # The loss comes first, or autocast would cache casts of the weights that lack gradients.
        losses = self.loss(x, batch_data_samples)
        metas = [sample.metainfo for sample in batch_data_samples]
        with torch.no_grad():
            proposals = self.predict_by_feat(*self(x), batch_img_metas=metas, cfg=proposal_cfg)
        return losses, proposals

    def loss(self, x: Sequence[Tensor], batch_data_samples: list[DetDataSample]) -> dict:
        # Without a sampler every anchor counts, and a deeper head reads more than 3x3 pixels.
        if self.num_convs > 1 or type(self.sampler) is not RandomSampler:
            return super().loss(x, batch_data_samples)
        gt_instances, ignored, metas = unpack_gt_instances(batch_data_samples)
        anchors, valid = self.get_anchors([level.shape[2:] for level in x], metas, x[0].device)
        *targets, count = self.get_targets(anchors, valid, gt_instances, metas, ignored)
        losses = [
            self._level_loss(count, *level) for level in zip(x, anchors[0], *targets, strict=True)
        ]
        return dict(
            loss_rpn_cls=[loss for loss, _ in losses], loss_rpn_bbox=[loss for _, loss in losses]
        )

    def _level_loss(
        self,
        count: int,
        x: Tensor,
        anchors: Tensor,
        labels: Tensor,
        weights: Tensor,
        boxes: Tensor,
        box_weights: Tensor,
    ) -> tuple[Tensor, Tensor]:
        image, anchor = weights.nonzero(as_tuple=True)
        patches = _patches(to_nhwc(x), image, anchor // self.num_base_priors)
        hidden = F.linear(patches.flatten(1), self.rpn_conv.weight.flatten(1), self.rpn_conv.bias)
        own = torch.arange(len(anchor), device=x.device), anchor % self.num_base_priors
        scores, deltas = (
            out.unflatten(1, (self.num_base_priors, -1))[own][..., None, None]
            for out in self._cls_and_reg(hidden)
        )
        if not len(anchor):
            return scores.sum(), deltas.sum()
        targets = (target[image, anchor] for target in (labels, weights, boxes, box_weights))
        return self.loss_by_feat_single(scores, deltas, anchors[anchor], *targets, count)

    def _predict_by_feat_single(
        self,
        cls_score_list: list[Tensor],
        bbox_pred_list: list[Tensor],
        score_factor_list: list[Tensor],
        mlvl_priors: list[Tensor],
        img_meta: dict,
        cfg: ConfigDict | None,
        **kwargs: Any,
    ) -> InstanceData:
        cfg = cfg or self.test_cfg
        if cls_score_list[0].device.type == "cpu" and cfg.nms:
            # One pass per level: the CPU's suppression is quadratic in the boxes.
            cfg = ConfigDict(cfg, nms=dict(cfg.nms, split_thr=0))
        levels = zip(cls_score_list, bbox_pred_list, mlvl_priors, strict=True)
        best = [self._topk(*level, cfg.get("nms_pre", -1)) for level in levels]
        scores, deltas, anchors = zip(*best, strict=True)
        return super()._predict_by_feat_single(
            scores, deltas, score_factor_list, anchors, img_meta, cfg, **kwargs
        )

    def _topk(
        self, scores: Tensor, deltas: Tensor, anchors: Tensor, count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The `count` best anchors as a map one pixel wide, which spares mmdet a full sort."""
        if not self.use_sigmoid_cls or not 1 < count < len(anchors):
            return scores, deltas, anchors
        scores, kept = scores.permute(1, 2, 0).flatten().topk(count)
        deltas = deltas.permute(1, 2, 0).reshape(len(anchors), -1)[kept]
        return scores[None, :, None], deltas.T[..., None], anchors[kept]


def _patches(x: Tensor, image: Tensor, pixel: Tensor) -> Tensor:
    """The zero-padded 3x3 neighbourhoods of some pixels of (N, H, W, C) maps, as (K, C, 9)."""
    _, height, width, _ = x.shape
    taps = torch.arange(9, device=x.device)
    row = pixel[:, None] // width + taps // 3 - 1
    column = pixel[:, None] % width + taps % 3 - 1
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    index = ((image[:, None] * height + row) * width + column) * inside
    # Unlike indexing's, an embedding's gradient is summed in a fixed order.
    return (F.embedding(index, x.flatten(0, 2)) * inside[..., None]).mT
