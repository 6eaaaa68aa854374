"""Choosing rows of padded (N, K, ...) tensors."""

import torch
from torch import Tensor


def skips_padding(valid: Tensor) -> bool:
    """A CPU reads the mask for free. Only with our kernels can a GPU's step do without waits."""
    return valid.device.type not in ("cuda", "meta")


class Rows:
    """The RoIs that go through a head: the valid ones, and on a GPU the padding too.

    Args:
        valid: (N, K), true where an image has an RoI.

    Attributes:
        valid: (R,), false for the padding among the rows.
        has_padding: Whether there may be any.
    """

    def __init__(self, valid: Tensor) -> None:
        self._shape = valid.shape
        self.has_padding = not skips_padding(valid)
        self._index = None if self.has_padding else valid.flatten().nonzero()[:, 0]
        self.valid = self.take(valid)

    def take(self, x: Tensor) -> Tensor:
        """From (N, K, ...) to (R, ...)."""
        return x.flatten(0, 1) if self._index is None else x.flatten(0, 1)[self._index]

    def spread(self, x: Tensor) -> Tensor:
        """From (R, ...) back to (N, K, ...). What the padding holds is unspecified."""
        if self._index is not None:
            x = x.new_zeros(self._shape.numel(), *x.shape[1:]).index_copy_(0, self._index, x)
        return x.unflatten(0, self._shape)

    def rois(self, boxes: Tensor) -> Tensor:
        """From (N, K, 4) boxes to (R, 5), with each one's image first: -1 for the padding."""
        images = torch.arange(len(boxes), dtype=boxes.dtype, device=boxes.device)
        owners = self.take(images[:, None].expand(self._shape)).where(self.valid, -1)
        return torch.cat([owners[:, None], self.take(boxes)], dim=1)

    def sum(self, values: Tensor) -> Tensor:
        """Add up all elements of the valid rows of (R, ...)."""
        return values.where(self.valid.view(-1, *[1] * (values.dim() - 1)), 0).sum()

    def count(self) -> Tensor:
        """The number of valid rows, or 1 if there is none, to divide by."""
        return self.valid.sum().clamp(min=1)
