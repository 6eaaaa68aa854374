"""A classifier's graph."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .graph import Graph


class ClassifierGraph(Graph):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.outputs = {"logits": "N x classes; softmax gives the probabilities"}

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images, mode="tensor")

    def expected(self, images: Tensor) -> Sequence[Tensor]:
        return [self(images)]
