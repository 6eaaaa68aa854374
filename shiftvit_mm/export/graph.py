"""A model as a function of tensors, which can tell whether an ONNX file computes the same."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# Of an output's largest magnitude. The two runtimes usually differ by about 1e-6.
TOLERANCE = 1e-3


class Graph(nn.Module):
    """Takes normalised images, N x 3 x H x W. `outputs` describes what it returns, by name."""

    outputs: dict[str, str]
    dynamic_batch = True
    # Values for the file's scalar initializers. It is verified under each set.
    overrides_to_check: Sequence[Mapping[str, float]] = ({},)

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def expected(self, images: Tensor) -> Sequence[Tensor]:
        """What the model gives on its ordinary path."""
        raise NotImplementedError

    def difference(self, images: Tensor, actual: Sequence[np.ndarray], **overrides: float) -> float:
        """How far the file's outputs lie from the model's, to compare with `TOLERANCE`."""
        pairs = zip(self.expected(images), map(torch.from_numpy, actual), strict=True)
        return float(np.max([_relative_error(*pair) for pair in pairs]))


class BackboneGraph(Graph):
    def __init__(self, model: Any) -> None:
        super().__init__(model.backbone)
        self.outputs = {
            f"features{index}": f"the backbone's output {index}" for index in self.model.out_indices
        }

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.model(images)

    def expected(self, images: Tensor) -> Sequence[Tensor]:
        return self.model(images)


def _relative_error(expected: Tensor, actual: Tensor) -> float:
    if expected.shape != actual.shape:
        return float("inf")
    return float((expected - actual).abs().max() / expected.abs().max().clamp(min=1e-12))
