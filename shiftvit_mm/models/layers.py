"""Layers that take and return channels-last maps of shape (N, H, W, C)."""

from collections.abc import Iterable

from mmcv.cnn import build_activation_layer, build_norm_layer
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..ops import dispatch, maps
from ..ops.cpu import dense
from ..ops.linear import linear
from .arguments import Config


class Accelerated(nn.Module):
    """A layer with a fast path, which it leaves alone when `impl` is 'reference'."""

    impl = "auto"


def have_hooks(modules: Iterable[nn.Module]) -> bool:
    """Whether any of these modules has a hook, which a fused path would bypass."""
    return any(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        for module in modules
    )


class Linear(nn.Linear, Accelerated):
    """`nn.Linear`, through oneDNN on the CPU."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) if self.impl == "reference" else linear(x, self.weight, self.bias)


class ImageNorm(nn.GroupNorm, Accelerated):
    """GroupNorm with one group: one mean and one variance per image."""

    def forward(self, x: Tensor) -> Tensor:
        norm = maps.image_norm if self.impl == "reference" else dispatch.image_norm
        return norm(x, self.weight, self.bias, self.eps)


def build_norm(norm_cfg: Config, channels: int) -> nn.Module:
    """Build a normalisation layer, with `ImageNorm` in place of GroupNorm with one group.

    Args:
        norm_cfg: Its config, as for mmcv's `build_norm_layer`.
        channels: The number of channels.
    """
    norm = build_norm_layer(dict(norm_cfg), channels)[1]
    if type(norm) is nn.GroupNorm and norm.num_groups == 1 and norm.affine:
        return ImageNorm(1, channels, norm.eps).requires_grad_(norm.weight.requires_grad)
    return norm


def apply_norm(norm: nn.Module, x: Tensor) -> Tensor:
    """Normalise a channels-last map, in whichever layout the layer expects.

    A wrapper class would hide BatchNorm from the conversion to SyncBN.

    Args:
        norm: A layer from `build_norm`.
        x: A (N, H, W, C) map.
    """
    if isinstance(norm, ImageNorm) or type(norm) is nn.LayerNorm:
        return norm(x)
    if isinstance(norm, nn.LayerNorm):
        return nn.LayerNorm.forward(norm, x)  # The libraries' LN2d subclasses expect NCHW.
    return norm(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def apply_strided(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """Convolve a channels-last map, padded with zeros to a multiple of the stride.

    Args:
        conv: A convolution whose kernel is as large as its stride.
        x: A (N, H, W, C) map.
    """

    def convolve(part: Tensor) -> Tensor:
        padded = maps.pad_to_multiple(part, conv.stride[0]).contiguous()
        return conv(padded.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

    if dispatch.is_cpu_inference(x, *conv.parameters()) and not have_hooks([conv]):
        return dense.in_bands(convolve, x, conv.stride[0])
    return convolve(x)


class PatchEmbed(nn.Module):
    """The stem: a convolution over patches that do not overlap, then a norm."""

    def __init__(self, in_channels: int, channels: int, patch_size: int, norm_cfg: Config) -> None:
        super().__init__()
        self.proj = nn.Conv2d(in_channels, channels, patch_size, stride=patch_size)
        self.norm = build_norm(norm_cfg, channels)

    def forward(self, x: Tensor) -> Tensor:
        return apply_norm(self.norm, apply_strided(self.proj, x))


class Mlp(Accelerated):
    """Two linear layers with an activation between, and `ratio` times as many hidden units."""

    def __init__(self, channels: int, ratio: float, act_cfg: Config) -> None:
        super().__init__()
        self.fc1 = Linear(channels, int(channels * ratio))
        self.act = build_activation_layer(dict(act_cfg))
        self.fc2 = Linear(int(channels * ratio), channels)

    def fusable_weights(self) -> tuple[Tensor, Tensor, Tensor, Tensor] | None:
        """The weights and biases, if they alone say what this MLP does: no ReLU, hook or LoRA."""
        fc1, act, fc2 = self.fc1, self.act, self.fc2
        is_plain = type(fc1) is type(fc2) is Linear and type(act) is nn.GELU
        if is_plain and act.approximate == "none" and not have_hooks((fc1, act, fc2)):
            return fc1.weight, fc1.bias, fc2.weight, fc2.bias
        return None

    def forward(self, x: Tensor) -> Tensor:
        weights = None if self.impl == "reference" else self.fusable_weights()
        if weights and dispatch.is_cpu_inference(x, *weights):
            return dense.mlp(x, *weights)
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


def init_trunc_normal(module: nn.Module) -> None:
    """Swin's initial weights, for `nn.Module.apply`."""
    if isinstance(module, nn.Linear | nn.Conv2d):
        nn.init.trunc_normal_(module.weight, std=0.02)
        if module.bias is not None:
            nn.init.zeros_(module.bias)


def batch_norms(model: nn.Module) -> list[nn.Module]:
    """Every BatchNorm in `model`. mmengine's stand-in for SyncBN has no public base class."""
    return [module for module in model.modules() if isinstance(module, _BatchNorm)]
