"""Faster subclasses of mmdet's R-CNN parts, with the same arguments, state dicts and results."""

from .box_head import ConvFCBBoxHead, Shared2FCBBoxHead
from .detector import CascadeRCNN, MaskRCNN
from .fpn import FPN
from .mask_head import FCNMaskHead
from .preprocessor import DetDataPreprocessor
from .roi_extractor import SingleRoIExtractor
from .roi_head import CascadeRoIHead, StandardRoIHead, use_rle_masks
from .rpn_head import RPNHead

__all__ = [
    "FPN",
    "CascadeRCNN",
    "CascadeRoIHead",
    "ConvFCBBoxHead",
    "DetDataPreprocessor",
    "FCNMaskHead",
    "MaskRCNN",
    "RPNHead",
    "Shared2FCBBoxHead",
    "SingleRoIExtractor",
    "StandardRoIHead",
    "use_rle_masks",
]
