"""Layers that take and return channels-last maps of shape (N, H, W, C)."""

from mmcv.cnn import build_activation_layer, build_norm_layer
from torch import Tensor, nn

from ..ops.maps import image_norm, pad_to_multiple
from .backbone import Config


def build_norm(norm_cfg: Config, channels: int) -> nn.Module:
    return build_norm_layer(dict(norm_cfg), channels)[1]


def is_image_norm(norm: nn.Module) -> bool:
    return type(norm) is nn.GroupNorm and norm.num_groups == 1 and norm.affine


def apply_norm(norm: nn.Module, x: Tensor) -> Tensor:
    """The norms stay torch's own classes, by which optimizers and SyncBN conversion know them."""
    if isinstance(norm, nn.GroupNorm) and is_image_norm(norm):
        return image_norm(x, norm.weight, norm.bias, norm.eps)
    if isinstance(norm, nn.LayerNorm):
        return nn.LayerNorm.forward(norm, x)  # The libraries' LN2d subclasses expect NCHW.
    return norm(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def apply_strided(conv: nn.Conv2d, x: Tensor) -> Tensor:
    return conv(pad_to_multiple(x, conv.stride[0]).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class PatchEmbed(nn.Module):
    def __init__(self, in_channels: int, channels: int, patch_size: int, norm_cfg: Config) -> None:
        super().__init__()
        self.proj = nn.Conv2d(in_channels, channels, patch_size, stride=patch_size)
        self.norm = build_norm(norm_cfg, channels)

    def forward(self, x: Tensor) -> Tensor:
        return apply_norm(self.norm, apply_strided(self.proj, x).contiguous())


class Mlp(nn.Module):
    def __init__(self, channels: int, ratio: float, act_cfg: Config) -> None:
        super().__init__()
        self.fc1 = nn.Linear(channels, int(channels * ratio))
        self.act = build_activation_layer(dict(act_cfg))
        self.fc2 = nn.Linear(int(channels * ratio), channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(self.act(self.fc1(x)))


class DropPath(nn.Module):
    """Stochastic depth: in training, each image skips a residual branch with this probability."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def draw(self, x: Tensor) -> Tensor | None:
        """Return each image's factor for the branch, or None where all would be 1."""
        if not self.training or not self.rate:
            return None
        shape = (x.shape[0],) + (1,) * (x.ndim - 1)
        return x.new_empty(shape).bernoulli_(1 - self.rate).div_(1 - self.rate)

    def forward(self, x: Tensor) -> Tensor:
        keep = self.draw(x)
        return x if keep is None else x * keep
