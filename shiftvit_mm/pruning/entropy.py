"""The entropy of a feature: the sum over its channels of log(standard deviation)."""

import torch
from torch import Tensor


class RunningEntropy:
    """Pools batches in constant memory. Channels are dimension 1; all else counts as samples."""

    def __init__(self) -> None:
        self._count = 0
        self._mean = self._squared_deviations = torch.zeros((), dtype=torch.float64)

    def update(self, feature: Tensor) -> None:
        # Merging centred moments (Chan et al.) stays exact where the mean dwarfs the deviation.
        samples = feature.movedim(1, -1).flatten(0, -2).double()
        variance, mean = torch.var_mean(samples, dim=0, correction=0)
        gap, share = mean - self._mean, len(samples) / (self._count + len(samples))
        between = gap**2 * self._count * share
        self._squared_deviations = self._squared_deviations + variance * len(samples) + between
        self._mean = self._mean + gap * share
        self._count += len(samples)

    @property
    def value(self) -> float:
        return (self._squared_deviations / self._count).log().sum().item() / 2
