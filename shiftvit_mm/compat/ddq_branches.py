"""DDQ lends its head's branches to its decoder in the first training step.

Its checkpoints therefore have keys that a newly built model lacks.
"""

from functools import wraps
from types import ModuleType
from typing import Any


def share_from_the_start(ddq_detr: ModuleType) -> None:
    """Have a new `DDQDETR` hold the tensors that a trained one saves.

    Args:
        ddq_detr: The module of mmdet that defines it.
    """
    stock_init = ddq_detr.DDQDETR.__init__

    @wraps(stock_init)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        stock_init(self, *args, **kwargs)
        self.decoder.aux_reg_branches = self.bbox_head.aux_reg_branches

    ddq_detr.DDQDETR.__init__ = init
