"""The layers of the necks and heads: torch's parameters and results, on channels-last maps."""

from torch import Tensor, nn

from ..ops.linear import linear
from ..ops.modes import is_capturing
from ..ops.winograd import conv3x3
from ..registry import MODELS

CONV_CFG = dict(type="shiftvit_mm.Conv2d")


def to_nhwc(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)


def to_nchw(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2)


@MODELS.register_module()
class Conv2d(nn.Conv2d):
    """Has faster paths for 1x1 and 3x3 kernels that keep the map's size."""

    def forward(self, x: Tensor) -> Tensor:
        plain = self.stride == self.dilation == (1, 1) and self.groups == 1
        if plain and self.padding_mode == "zeros" and not is_capturing():
            if (self.kernel_size, self.padding) == ((3, 3), (1, 1)):
                return to_nchw(conv3x3(to_nhwc(x).contiguous(), self.weight, self.bias))
            if (self.kernel_size, self.padding) == ((1, 1), (0, 0)):
                return to_nchw(linear(to_nhwc(x), self.weight.flatten(1), self.bias))
        return super().forward(x)
