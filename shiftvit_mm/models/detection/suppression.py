"""Non-maximum suppression within groups, for a whole padded batch at once."""

from typing import Any

from torch import Tensor

from ...ops.detection.nms import nms


def is_plain_nms(cfg: Any) -> bool:
    """Whether a config asks for greedy NMS within each level or class, and a limit on boxes."""
    settings = dict(cfg.get("nms") or {}) if cfg else {}
    settings.pop("split_thr", None)  # It only chooses between mmcv's ways to the same result.
    return (
        settings.pop("type", "nms") == "nms"
        and list(settings) == ["iou_threshold"]
        and cfg.get("max_per_img", -1) > 0
    )


def suppress(
    boxes: Tensor, scores: Tensor, valid: Tensor, cfg: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Keep each image's best boxes, of those that no better one in their group overlaps.

    Args:
        boxes: (N, groups, K, 4), best first in each group.
        scores: (N, groups, K).
        valid: (N, groups, K).
        cfg: Has `nms.iou_threshold` and `max_per_img`.

    Returns:
        The boxes, scores and groups of at most `max_per_img` for each image, best first, and
        which of them are valid. Those come first.
    """
    limit = cfg.max_per_img
    kept = nms(boxes.flatten(0, 1), valid.flatten(0, 1), cfg.nms.iou_threshold, limit)
    # A stable sort, so that tied scores, which 16 bits often give, always fall the same way.
    ranked = (
        scores.flatten(1).where(kept.view(len(boxes), -1), -1).sort(descending=True, stable=True)
    )
    scores, index = (part[:, :limit] for part in ranked)
    best = boxes.flatten(1, 2).take_along_dim(index[..., None], 1)
    return best, scores, index // boxes.shape[2], scores >= 0
