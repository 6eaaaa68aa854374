"""Make a classifier's pipeline resize the whole image where it would crop a part."""

from collections.abc import Sequence
from typing import Any

from ..utils.config import type_of

_RESIZES = ("Resize", "ResizeEdge")
# Each kind of crop, and the key of the size that it gives.
_CROPS = {
    "CenterCrop": "crop_size",
    "EfficientNetCenterCrop": "crop_size",
    "RandomCrop": "crop_size",
    "RandomResizedCrop": "scale",
    "EfficientNetRandomCrop": "scale",
}


def without_crop(pipeline: Sequence[Any], *, keep_shifts: bool = False) -> list[Any]:
    """Return the pipeline with one `Resize` in place of a crop and the resizing before it.

    Args:
        pipeline: The transforms.
        keep_shifts: Whether to keep a `RandomCrop` with padding, which only shifts the image.
    """
    steps: list[Any] = []
    for step in pipeline:
        if (kind := type_of(step)) not in _CROPS:
            steps.append(step)
            continue
        resize = steps.pop() if steps and type_of(steps[-1]) in _RESIZES else step
        size = step[_CROPS[kind]]
        scale = (size, size) if isinstance(size, int) else tuple(size)
        if kind == "RandomCrop":  # It alone states the height first.
            scale = scale[::-1]
        options = {key: resize[key] for key in ("backend", "interpolation") if key in resize}
        steps.append(dict(type="Resize", scale=scale, **options))
        if keep_shifts and kind == "RandomCrop" and step.get("padding"):
            steps.append(step)
    return steps
