"""mmseg's cross-entropy looks up a class weight for each pixel, also for the ignored ones."""

from types import ModuleType
from typing import Any

from torch import Tensor


def skip_ignored_pixels(losses: ModuleType) -> None:
    """Average over the weights of the labelled pixels, as torch does.

    Args:
        losses: The module of mmseg that defines `cross_entropy`.
    """
    stock = losses.cross_entropy

    def cross_entropy(pred: Tensor, label: Tensor, *args: Any, **options: Any) -> Tensor:
        weights, is_mean = options.get("class_weight"), options.get("reduction", "mean") == "mean"
        if weights is not None and is_mean and options.get("avg_factor") is None:
            is_labelled = label != options.get("ignore_index", -100)
            options["avg_factor"] = (weights[label * is_labelled] * is_labelled).sum()
        return stock(pred, label, *args, **options)

    vars(losses)["cross_entropy"] = cross_entropy
