"""Faster subclasses of mmseg's UperNet parts, with the same arguments, state dicts and results."""

from .heads import FCNHead, UPerHead
from .segmentor import EncoderDecoder, SegTTAModel, use_labels_only

__all__ = ["EncoderDecoder", "FCNHead", "SegTTAModel", "UPerHead", "use_labels_only"]
