"""What the data preprocessors of the batched transforms have in common."""

from typing import Any

from torch import Tensor, nn

from .image_batch import ImageBatch
from .packer import Packer


class FinishesPackedBatches(nn.Module):
    """Extends a library's preprocessor to the batches of a `Packer`. Others it treats as before.

    Args:
        stock: The library's preprocessor, as the model built it. This one takes its place.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, stock: nn.Module) -> None:
        vars(self).update(vars(stock))

    @property
    def packer(self) -> Packer | None:
        """The workers' part, or None if this preprocessor has arguments that we do not support."""
        raise NotImplementedError

    def finish(self, images: ImageBatch, labels: Tensor, data_samples: list[Any]) -> Tensor:
        """Return the model's inputs, and give each data sample a view of the batch's labels."""
        raise NotImplementedError

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        if not isinstance(data["inputs"], ImageBatch):
            return super().forward(data, training)
        inputs = self.finish(data["inputs"], data["labels"], data["data_samples"])
        return dict(inputs=inputs, data_samples=data["data_samples"])

    def normalize(self, images: Tensor, swaps_channels: bool) -> Tensor:
        inputs = (images.flip(1) if swaps_channels else images).float()
        return inputs.sub_(self.mean).div_(self.std) if hasattr(self, "mean") else inputs
