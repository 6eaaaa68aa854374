"""The focal losses."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .precision import at_least_float32


def sigmoid_focal_terms(
    logits: Tensor, labels: Tensor, weight: Tensor, gamma: float, alpha: float
) -> Tensor:
    """The (N, C) losses of C binary decisions.

    Args:
        logits: (N, C) scores.
        labels: (N,) classes, where C is the background.
        weight: A factor for each label, or an empty tensor.
        gamma: The exponent that lowers the loss of easy decisions.
        alpha: The factor of positives. That of negatives is 1 - alpha.
    """
    positive = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    margin = torch.where(positive, logits, -logits)
    balance = torch.where(positive, alpha, 1 - alpha)
    loss = -balance * torch.exp(gamma * F.logsigmoid(-margin)) * F.logsigmoid(margin)
    return loss * weight[labels, None] if weight.numel() else loss


def softmax_focal_loss(
    logits: Tensor,
    labels: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The focal loss of one decision among C classes.

    Args:
        logits: (N, C) scores.
        labels: (N,) classes.
        gamma: The exponent that lowers the loss of easy decisions.
        alpha: A factor for the whole loss.
        weight: A factor for each class.
        reduction: "none", "mean" or "sum".
    """
    entropy = F.cross_entropy(at_least_float32(logits), labels, reduction="none")
    # At 0, a power under 1 has no finite gradient.
    miss = (-torch.expm1(-entropy)).clamp(min=torch.finfo(entropy.dtype).tiny)
    loss = alpha * miss**gamma * entropy * (1 if weight is None else weight[labels])
    return {"none": loss, "mean": loss.mean(), "sum": loss.sum()}[reduction]
