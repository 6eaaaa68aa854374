"""The backbones. Importing them registers them."""

from .shiftvit import ShiftViT
from .swin import SwinTransformer
from .vit import VisionTransformer

__all__ = ["ShiftViT", "SwinTransformer", "VisionTransformer"]
