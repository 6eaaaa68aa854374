"""Name the classes of the zoo's public weights, whose files do not, or in an older way."""

from dataclasses import replace
from os import PathLike

from ..checkpoint.format import Checkpoint, read_checkpoint
from ..checkpoint.zoo import named_model, zoo_models
from .standards import classes_of, palette_of


def read_weights(source: str | PathLike[str]) -> Checkpoint:
    """`read_checkpoint`, with its dataset's classes if `source` is a zoo name or its address."""
    checkpoint = read_checkpoint(source)
    at_address = (model for model in zoo_models().values() if model.address == str(source))
    if not (model := named_model(source) or next(at_address, None)):
        return checkpoint
    standard = model.dataset.removesuffix("-1k")
    colours = {} if standard == "ImageNet" else {"palette": palette_of(standard)}
    return replace(checkpoint, meta={"dataset_meta": {"classes": classes_of(standard), **colours}})
