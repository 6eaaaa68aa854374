"""The region proposal head. Its loss reads 256 anchors an image, so only those get gradients."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet import models as stock
from mmdet.models.task_modules import AnchorGenerator
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor

from ...ops.detection.boxes import delta2bbox
from ...ops.detection.rows import Rows
from ...ops.linear import linear
from ...ops.modes import is_capturing
from ...registry import MODELS
from ..head_layers import Conv2d, to_nchw, to_nhwc
from .anchors import AnchorGrid, anchor_grid
from .losses import box_loss_sum, class_loss_sum, has_plain_coder, has_plain_losses
from .padded import GroundTruth, Proposals, Samples, ground_truth, image_limits
from .sampling import can_sample, sample_boxes
from .suppression import is_plain_nms, suppress


@MODELS.register_module()
class RPNHead(stock.RPNHead):
    """mmdet's `RPNHead`, with its arguments. It samples and proposes for all images at once."""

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
        # Float32 under autocast too, for the loss, which does not go through `forward`.
        both = linear(hidden.relu_(), weight, bias).float()
        return both.split([layer.out_channels for layer in layers], dim=-1)

    def trains_in_batches(self, proposal_cfg: ConfigDict | None = None) -> bool:
        """Whether `loss_and_predict` takes a `GroundTruth`. Otherwise mmdet's code runs."""
        return (
            self._proposes_in_batches(proposal_cfg or self.test_cfg)
            and self.num_convs == 1  # A deeper head reads more than 3x3 pixels.
            and bool(self.train_cfg)
            and can_sample(self.assigner, self.sampler)
            and not self.sampler.add_gt_as_proposals
            and has_plain_losses(self)
        )

    def _proposes_in_batches(self, cfg: ConfigDict | None) -> bool:
        return (
            type(self) is RPNHead  # A subclass may override the methods that batches pass by.
            and type(self.prior_generator) is AnchorGenerator
            and not self.prior_generator.use_box_type
            and has_plain_coder(self)
            and cfg is not None
            and is_plain_nms(cfg)
            and cfg.get("nms_pre", -1) > 0
        )

    def loss_and_predict(
        self,
        x: Sequence[Tensor],
        batch_data_samples: Samples,
        proposal_cfg: ConfigDict | None = None,
    ) -> tuple[dict, Sequence[InstanceData]]:
        if not self.trains_in_batches(proposal_cfg):
            return super().loss_and_predict(x, batch_data_samples, proposal_cfg)
        truth = ground_truth(batch_data_samples, with_masks=False)
        # The loss comes first, or autocast would cache casts of the weights that lack gradients.
        losses = self._sampled_loss(x, truth)
        return losses, self._propose(x, truth.limits, proposal_cfg or self.test_cfg)

    def predict(
        self, x: Sequence[Tensor], batch_data_samples: list[DetDataSample], rescale: bool = False
    ) -> Sequence[InstanceData]:
        if rescale or not self._proposes_in_batches(self.test_cfg):
            return super().predict(x, batch_data_samples, rescale)
        limits = image_limits([sample.metainfo for sample in batch_data_samples], x[0].device)
        return self._propose(x, limits, self.test_cfg)

    def _sampled_loss(self, x: Sequence[Tensor], truth: GroundTruth) -> dict[str, Tensor]:
        grid, cfg = anchor_grid(self.prior_generator, x), self.train_cfg
        inside = grid.inside(truth.pad_sizes, truth.limits, cfg["allowed_border"])
        anchors = grid.boxes.expand(len(inside), -1, -1)
        sampled = sample_boxes(self.assigner, self.sampler, anchors, inside, truth)
        logits, deltas = self._outputs_at(x, grid, sampled.places)

        rows = Rows(sampled.valid)
        positive = rows.take(sampled.positive)
        targets = positive[:, None].float() if self.use_sigmoid_cls else (~positive).long()
        classes = class_loss_sum(
            self, rows.take(logits), targets, rows, positive, cfg["pos_weight"]
        )
        # mmdet counts at least one positive and one negative for each image.
        kinds = torch.stack([sampled.positive, sampled.valid & ~sampled.positive])
        count = kinds.sum(2).clamp(min=1).sum()
        return dict(
            loss_rpn_cls=classes / count,
            loss_rpn_bbox=box_loss_sum(self, deltas, sampled, truth) / count,
        )

    def _outputs_at(self, x: Sequence[Tensor], grid: AnchorGrid, anchors: Tensor) -> list[Tensor]:
        """The logits and deltas of (N, S) anchors, from the 3x3 pixels around each."""
        pixels = torch.cat([to_nhwc(level).flatten(1, 2) for level in x], dim=1)
        taps = grid.neighbours[anchors // self.num_base_priors]
        firsts = torch.arange(len(pixels), device=taps.device)[:, None, None] * pixels.shape[1]
        # Unlike indexing's, an embedding's gradient is summed in a fixed order.
        patches = F.embedding(firsts + taps.clamp(min=0), pixels.flatten(0, 1))
        patches = patches.where(taps[..., None] >= 0, 0).flatten(2)
        hidden = F.linear(patches, to_nhwc(self.rpn_conv.weight).flatten(1), self.rpn_conv.bias)
        own = (anchors % self.num_base_priors)[..., None, None]
        return [
            out.unflatten(2, (self.num_base_priors, -1)).take_along_dim(own, 2)[:, :, 0]
            for out in self._cls_and_reg(hidden)
        ]

    @torch.no_grad()
    def _propose(self, x: Sequence[Tensor], limits: Tensor, cfg: ConfigDict) -> Proposals:
        logits, deltas = (
            [to_nhwc(level).reshape(len(level), -1, width) for level in levels]
            for levels, width in zip(self(x), (self.cls_out_channels, 4), strict=True)
        )
        slots = min(cfg.nms_pre, max(level.shape[1] for level in logits))
        best, first = [], 0
        for level in logits:
            scores = (level.sigmoid() if self.use_sigmoid_cls else level.softmax(2))[..., 0]
            scores, index = scores.topk(min(slots, level.shape[1]))
            padding = 0, slots - index.shape[1]
            best.append((F.pad(scores, padding, value=-1), F.pad(index + first, padding)))
            first += level.shape[1]
        scores, index = (torch.stack(parts, dim=1) for parts in zip(*best, strict=True))
        moves = torch.cat(deltas, dim=1)[:, None].take_along_dim(index[..., None], 2)
        anchors = anchor_grid(self.prior_generator, x).boxes[index]
        boxes = delta2bbox(self.bbox_coder, anchors, moves, limits[:, None, None])
        shortest = (boxes[..., 2:] - boxes[..., :2]).amin(3)
        valid = (scores >= 0) & (shortest > cfg.get("min_bbox_size", -1))
        boxes, scores, _, valid = suppress(boxes, scores, valid, cfg)
        return Proposals(boxes.nan_to_num(), scores, valid)
