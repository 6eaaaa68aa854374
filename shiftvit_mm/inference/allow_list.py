"""What a checkpoint's own config may ask for.

A config is a program: mmengine imports any dotted `type`, mmcv and mmpretrain pass some strings to
`eval`, and others name files or URLs. So numbers are allowed freely, and text only where it is
listed for its key.
"""

import reprlib
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import Any, NoReturn

from ..errors import UserError

# For each key, the types that a dict under it may name.
Types = Mapping[str, Collection[str]]

_COMMON_TYPES: Types = {
    "backbone": {
        "ResNet",
        "ResNetV1c",
        "ShiftViT",
        "shiftvit_mm.ShiftViT",
        "shiftvit_mm.SwinTransformer",
        "shiftvit_mm.VisionTransformer",
    },
    "norm_cfg": {"BN", "SyncBN", "GN", "LN"},
    "act_cfg": {"GELU", "ReLU", "SiLU"},
    "init_cfg": {"Pretrained", "Constant", "Kaiming", "Normal", "TruncNormal", "Xavier"},
}
_SIZES = ("tiny", "small", "base")
_WORDS: Mapping[str, Collection[str]] = {
    "arch": {form.format(size) for size in _SIZES for form in ("{}", "{}_light", "deit_{}")},
    "out_type": {"cls_token", "featmap"},
    "mask_format": {"bitmap", "rle"},
    "style": {"pytorch", "caffe"},
    "impl": {"auto", "reference", "fused"},
    "mode": {"whole", "slide", "original", "classy_vision"},
    "edge": {"short", "long", "width", "height"},
    "backend": {"cv2", "pillow"},
    "interpolation": {"nearest", "bilinear", "bicubic", "area", "lanczos"},
    "color_type": {"color"},
    "meta_keys": {
        *("img_id", "img_path", "ori_shape", "img_shape", "pad_shape", "scale_factor"),
        *("flip", "flip_direction"),
    },
}
# These are cut out before the model is built, so the files that they name are never read.
INITIAL_WEIGHT_KEYS = {"init_cfg", "pretrained"}
_MOST_ENTRIES = 20_000
_DEEPEST = 16
_LARGEST_SIDE = 16_384
_SIDE_KEYS = {"scale", "size", "crop_size", "size_divisor", "pad_size_divisor"}

_Place = tuple[str, ...]


def stock_or_ours(*names: str) -> set[str]:
    """Library types, and our subclasses of the same names."""
    return {*names, *(f"shiftvit_mm.{name}" for name in names)}


LOADERS = stock_or_ours("LoadImageFromFile", "LoadAnnotations")


def check_allowed(parts: Mapping[str, Any], types: Types, library: str) -> None:
    """Refuse `parts` of a config unless all in them is on the common list or in `types`."""
    # A pickle can repeat one list without end at no cost, hence the limit on entries.
    leaves = list(islice(_leaves(parts, ()), _MOST_ENTRIES + 1))
    if len(leaves) > _MOST_ENTRIES:
        refuse(f"has more than {_MOST_ENTRIES} entries")
    for place, value in leaves:
        is_scope = place[-1] == "_scope_" and value == library
        if not (is_scope or _is_allowed(place, value, {**_COMMON_TYPES, **types})):
            refuse(f"sets {'.'.join(place)} to {reprlib.repr(value)}, which is not allowed")


def refuse(reason: str) -> NoReturn:
    raise UserError(
        f"The checkpoint's config {reason}. Nothing in it was run. If you trust the model, pass "
        "its config file with --config (config= in Python)."
    )


def _leaves(value: Any, place: _Place, depth: int = 0) -> Iterator[tuple[_Place, Any]]:
    if depth > _DEEPEST:
        refuse(f"is nested more than {_DEEPEST} deep")
    if not isinstance(value, Mapping | list | tuple):
        yield place, value
    elif not value:
        yield place, None
    elif isinstance(value, Mapping):
        for key, item in value.items():
            if not (isinstance(key, str) and key.isidentifier()):
                refuse(f"has the key {reprlib.repr(key)}, which is not allowed")
            yield from _leaves(item, (*place, key), depth + 1)
    else:
        for item in value:
            yield from _leaves(item, place, depth + 1)


def _is_allowed(place: _Place, value: Any, types: Types) -> bool:
    key = place[-1]
    if key == "type":
        return isinstance(value, str) and value in types.get(place[-2], ())
    if isinstance(value, str):
        if place == ("custom_imports", "imports"):
            return value.partition(".")[0] == "shiftvit_mm"  # Checked, but never imported.
        is_cut_out = place[0] == "model" and not INITIAL_WEIGHT_KEYS.isdisjoint(place)
        return is_cut_out or value in _WORDS.get(key, ())
    if isinstance(value, int | float):
        return key not in _SIDE_KEYS or value <= _LARGEST_SIDE
    return value is None
