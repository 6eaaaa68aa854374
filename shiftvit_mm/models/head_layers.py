"""The layers of the necks and heads: torch's parameters and results, on channels-last maps."""

from typing import Any

from torch import Tensor, nn

from ..ops.linear import linear
from ..ops.modes import is_capturing, is_eager_cpu
from ..ops.winograd import conv3x3
from ..registry import MODELS

CONV_CFG = dict(type="shiftvit_mm.Conv2d")
_CHUNK_ELEMENTS = 2**22


def to_nhwc(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)


def to_nchw(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2)


def chunk_rois(x: Tensor, elements_each: int) -> tuple[Tensor, ...]:
    """Split RoIs on the CPU, where large temporaries cost more in page faults than in work."""
    return x.chunk(-(-len(x) * elements_each // _CHUNK_ELEMENTS)) if is_eager_cpu(x) else (x,)


@MODELS.register_module()
class Conv2d(nn.Conv2d):
    """`nn.Conv2d`, with its arguments, and fast paths for size-preserving 1x1 and 3x3 kernels."""

    def forward(self, x: Tensor) -> Tensor:
        plain = self.stride == self.dilation == (1, 1) and self.groups == 1
        if plain and self.padding_mode == "zeros" and not is_capturing():
            # Off a CPU this gains nothing, and an in-place ReLU on its view costs three copies.
            if (self.kernel_size, self.padding) == ((3, 3), (1, 1)) and is_eager_cpu(x):
                return to_nchw(conv3x3(to_nhwc(x).contiguous(), self.weight, self.bias))
            if (self.kernel_size, self.padding) == ((1, 1), (0, 0)):
                return to_nchw(linear(to_nhwc(x), self.weight.flatten(1), self.bias))
        return super().forward(x)


def roi_stages(roi_head: nn.Module, branch: str) -> list[tuple[Any, Any]]:
    """The extractor and the head of each stage of an R-CNN's 'bbox' or 'mask' branch."""
    extractors, heads = (getattr(roi_head, f"{branch}_{p}") for p in ("roi_extractor", "head"))
    if isinstance(heads, nn.ModuleList):
        return list(zip(extractors, heads, strict=True))
    return [(extractors, heads)]
