"""mmdet 3.3.0 asks a dense head's `loss_cls` how to score, and SSD's head has none."""

from types import ModuleType


def give_loss_attribute(ssd_head: ModuleType) -> None:
    """Let `SSDHead` predict.

    Args:
        ssd_head: The module of mmdet that defines it.
    """
    ssd_head.SSDHead.loss_cls = None
