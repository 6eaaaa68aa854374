"""On a CPU, mmdet fails to paste a mask whose box lies outside the image, as QueryInst's may."""

from types import ModuleType
from typing import Any

from torch import Tensor


def paste_anywhere(mask_head: ModuleType) -> None:
    """Paste such a mask over the whole image, as a GPU does. It comes out empty.

    Args:
        mask_head: The module of mmdet that defines `FCNMaskHead`.
    """
    stock = mask_head._do_paste_mask

    def paste(
        masks: Tensor, boxes: Tensor, height: int, width: int, skip_empty: bool = True
    ) -> Any:
        if skip_empty:
            left, top, right, bottom = boxes.T
            skip_empty = bool(((left < width) & (top < height) & (right > 0) & (bottom > 0)).any())
        return stock(masks, boxes, height, width, skip_empty)

    vars(mask_head)["_do_paste_mask"] = paste
