"""The backbones. Importing them registers them."""

from .shiftvit import ShiftViT
from .swin import SwinTransformer

__all__ = ["ShiftViT", "SwinTransformer"]
