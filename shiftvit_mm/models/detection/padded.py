"""A batch's objects and proposals as padded tensors, in place of a list with one for each image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmdet.structures.mask import BitmapMasks
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...ops.detection.mask_targets import MaskRuns, pack_masks
from ...ops.transfers import send


class GroundTruth(NamedTuple):
    """All that the batched heads read of a batch's data samples.

    Attributes:
        boxes: (N, G, 4).
        labels: (N, G).
        valid: (N, G), true for the objects, which come first.
        limits: (N, 4), each image's width, height, width and height.
        pad_sizes: (N, 2), its width and height as if it were padded alone.
        masks: Object g of image n has the number n * G + g.
        canvas: The height and width to which all masks are padded.
    """

    boxes: Tensor
    labels: Tensor
    valid: Tensor
    limits: Tensor
    pad_sizes: Tensor
    masks: MaskRuns | None
    canvas: tuple[int, int]


Samples = list[DetDataSample] | GroundTruth


def has_bitmaps(samples: Samples) -> bool:
    """Whether there are masks that `GroundTruth` can hold. Polygons get mmdet's own targets."""
    if isinstance(samples, GroundTruth):
        return samples.masks is not None
    return all(isinstance(sample.gt_instances.get("masks"), BitmapMasks) for sample in samples)


def ground_truth(samples: Samples, with_masks: bool) -> GroundTruth:
    """Pad the samples' objects, on their own device, unless that has been done."""
    if isinstance(samples, GroundTruth):
        return samples
    objects = [sample.gt_instances for sample in samples]
    boxes, valid = _pad([get_box_tensor(each.bboxes).float() for each in objects])
    labels, _ = _pad([each.labels for each in objects])
    device, masks, canvas = boxes.device, None, (0, 0)
    if with_masks:
        runs = pack_masks([each.masks for each in objects], boxes.shape[1])
        masks = MaskRuns(*(send(part, device) for part in runs))
        canvas = max(o.masks.height for o in objects), max(o.masks.width for o in objects)
    limits = image_limits([sample.metainfo for sample in samples], device)
    pad_sizes = send([sample.pad_shape[1::-1] for sample in samples], device, torch.float32)
    return GroundTruth(boxes, labels, valid, limits, pad_sizes, masks, canvas)


def image_limits(metas: Sequence[dict], device: torch.device) -> Tensor:
    """(N, 4): the width, height, width and height of each image."""
    return send([tuple(meta["img_shape"][1::-1]) * 2 for meta in metas], device, torch.float32)


@dataclass(frozen=True)
class Proposals(Sequence[InstanceData]):
    """The RPN's boxes, best first. To mmdet's own heads, it is the list that they expect.

    Attributes:
        boxes: (N, K, 4).
        scores: (N, K).
        valid: (N, K), false for the padding.
    """

    boxes: Tensor
    scores: Tensor
    valid: Tensor

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, image: Any) -> Any:
        if isinstance(image, slice):
            return list(self)[image]
        boxes, scores = (each[image][self.valid[image]] for each in (self.boxes, self.scores))
        labels = torch.zeros_like(scores, dtype=torch.long)
        return InstanceData(bboxes=boxes, scores=scores, labels=labels)


def proposed_boxes(proposals: Sequence[InstanceData]) -> tuple[Tensor, Tensor]:
    """The (N, K, 4) boxes of any RPN's proposals, and which of them are valid."""
    if isinstance(proposals, Proposals):
        return proposals.boxes, proposals.valid
    return _pad([get_box_tensor(each.bboxes).float() for each in proposals])


def _pad(tensors: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Stack tensors of differing length, with at least one slot, and say which rows are real."""
    one_slot = tensors[0].new_zeros(1, *tensors[0].shape[1:])
    padded = pad_sequence([one_slot, *tensors], batch_first=True)[1:]
    counts = send([len(tensor) for tensor in tensors], padded.device)
    return padded, torch.arange(padded.shape[1], device=padded.device) < counts[:, None]
