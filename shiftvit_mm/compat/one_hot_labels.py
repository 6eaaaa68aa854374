"""mmpretrain's label smoothing waits for the GPU in each step, to read the largest label."""

from types import ModuleType

import torch.nn.functional as F
from torch import Tensor


def leave_the_check_to_torch(losses: ModuleType) -> None:
    """On a GPU, a label past the classes stops the run in torch's own kernel.

    Args:
        losses: The module of mmpretrain that defines `LabelSmoothLoss`.
    """
    stock = losses.convert_to_one_hot

    def convert_to_one_hot(targets: Tensor, classes: int) -> Tensor:
        if targets.is_cpu:
            return stock(targets, classes)
        return F.one_hot(targets.long().squeeze(-1), classes)

    vars(losses)["convert_to_one_hot"] = convert_to_one_hot
