"""Changes of colour, which round as those of mmcv and OpenCV do.

Each takes (N, 3, H, W) uint8 BGR images and (N, P) float32 parameters, and returns new images.
"""

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2.functional import equalize_image

# OpenCV converts to HSV in fixed point, with a hue of half degrees.
_ONE = 4096
_HUES = 180


def look_up(images: Tensor, tables: Tensor) -> Tensor:
    """The parameters are the new values of the 256 levels."""
    return tables.byte().gather(1, images.flatten(1).long()).view_as(images)


def equalize(images: Tensor, _: Tensor) -> Tensor:
    return equalize_image(images)


def auto_contrast(images: Tensor, _: Tensor) -> Tensor:
    low, high = images.flatten(2).aminmax(dim=2)
    low, span = low[..., None, None], (high - low)[..., None, None]
    stretched = (images - low).int() * 255 // span.clamp(min=1)
    return torch.where(span > 0, stretched.byte(), images)


def adjust_colour(images: Tensor, factors: Tensor) -> Tensor:
    """The parameter is the factor: 0 gives grey, and 1 changes nothing."""
    return _blend(_grey(images), images, factors).round_().byte()


def adjust_contrast(images: Tensor, factors: Tensor) -> Tensor:
    """The parameter is the factor: 0 gives the mean grey, and 1 changes nothing."""
    return _blend(_grey(images).mean((2, 3), keepdim=True).round_(), images, factors).byte()


def adjust_sharpness(images: Tensor, factors: Tensor) -> Tensor:
    """The parameter is the factor: 0 blurs, and 1 changes nothing."""
    values = images.float()
    sums = F.avg_pool2d(F.pad(values, (1, 1, 1, 1), "reflect"), 3, 1, divisor_override=1)
    return _blend(sums.add_(values, alpha=4).div_(13).round_(), values, factors).byte()


def adjust_hsv(images: Tensor, parameters: Tensor) -> Tensor:
    """The parameters are a factor for the saturation, and a shift of the hue in half degrees."""
    factor, shift = parameters[:, :, None, None].split(1, dim=1)
    values = images.float()
    blue, green, red = values.split(1, dim=1)
    low, value = values.aminmax(dim=1, keepdim=True)
    span = value - low
    hue = torch.where(value == green, (blue - red).add_(span, alpha=2), red - green + 4 * span)
    hue = _divide(torch.where(value == red, green - blue, hue), span, _HUES // 6)
    saturation = _divide(span, value, 255).mul_(factor).clamp_(0, 255).floor_()
    # Each channel is lowered over a stretch of the colour wheel, and theirs lie a third apart.
    turns = torch.arange(1, 6, 2, device=images.device)[:, None, None]
    sixths = (hue.add_(shift).div_(_HUES // 6) + turns).remainder_(6)
    lowered = sixths.minimum(4 - sixths).clamp_(0, 1).mul_(saturation.mul_(value).div_(255))
    return (value - lowered).byte()


def _divide(top: Tensor, bottom: Tensor, scale: int) -> Tensor:
    inverse = (scale * _ONE / bottom.clamp(min=1)).round_()
    return inverse.mul_(top).div_(_ONE).add_(0.5).floor_()


def _grey(images: Tensor) -> Tensor:
    blue, green, red = images.split(1, dim=1)
    return (0.114 * blue).add_(green, alpha=0.587).add_(red, alpha=0.299).round_()


def _blend(start: Tensor, images: Tensor, factors: Tensor) -> Tensor:
    return start.lerp(images.float(), factors[:, :, None, None]).clamp_(0, 255)
