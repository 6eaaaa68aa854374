"""What a checkpoint's own config may ask for.

A config is a program: mmengine imports any dotted `type`, mmcv and mmpretrain pass some strings to
`eval`, and others name files or URLs. So text is allowed only where it is listed for its key.
`benchmarks/allow_list.py` derives the libraries' part of the list; `memory.py` limits the numbers.
"""

import functools
import json
import reprlib
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from ..errors import UserError

DERIVED_LIST = Path(__file__).with_name("allow_list.json")
# These are cut out before anything is built, so the files that they name are never read.
CUT_KEYS = {"init_cfg", "pretrained", "backend_args", "file_client_args"}
LIBRARIES = ("mmdet", "mmseg", "mmpretrain")

_INITIALISERS = (
    "Caffe2Xavier",
    "Constant",
    "Kaiming",
    "Normal",
    "TruncNormal",
    "Uniform",
    "Xavier",
)
# For each key, what the shipped configs do not show. `shiftvit_mm.X` is allowed wherever X is.
_MORE_TYPES: Mapping[str, Collection[str]] = {
    "backbone": {"ShiftViT", "shiftvit_mm.SwinTransformer", "shiftvit_mm.VisionTransformer"},
    "data_preprocessor": {"ClsDataPreprocessor"},
    "norm_cfg": {"BN", "SyncBN", "GN", "LN"},
    "act_cfg": {"GELU", "ReLU", "SiLU"},
    "init_cfg": {"Pretrained", *_INITIALISERS},
    "override": _INITIALISERS,
    "pipeline": {"LoadAnnotations"},
}
_SIZES = ("tiny", "small", "base")
_MORE_WORDS: Mapping[str, Collection[str]] = {
    "_scope_": LIBRARIES,
    "arch": {form.format(size) for size in _SIZES for form in ("{}", "{}_light", "deit_{}")},
    "out_type": {"featmap", "raw"},
    "mask_format": {"bitmap", "rle"},
    "impl": {"auto", "reference", "fused"},
    "mode": {"whole", "slide"},
    "edge": {"short", "long", "width", "height"},
    "backend": {"cv2", "pillow"},
    "interpolation": {"nearest", "bilinear", "bicubic", "area", "lanczos"},
    "color_type": {"color"},
    "meta_keys": {"pad_shape", "flip", "flip_direction"},
}
_MOST_ENTRIES = 50_000
_DEEPEST = 16

Place = tuple[str, ...]


def check_allowed(parts: Mapping[str, Any], library: str) -> None:
    """Refuse a config unless all text in it is on the list.

    Args:
        parts: Its `model`, `data_preprocessor` and `pipeline`.
        library: Its `default_scope`.
    """
    found = list(islice(leaves(parts), _MOST_ENTRIES + 1))
    if len(found) > _MOST_ENTRIES:
        refuse(f"has more than {_MOST_ENTRIES} entries")
    for place, value in found:
        if not _is_allowed(place, value, library):
            refuse(f"sets {'.'.join(place)} to {reprlib.repr(value)}, which is not allowed")


def refuse(reason: str) -> NoReturn:
    """Raise the error for a checkpoint's config. `reason` completes "The config ..."."""
    raise UserError(
        f"The checkpoint's config {reason}. Nothing in it was run. If you trust the model, pass "
        "its config file with --config (config= in Python)."
    )


def is_loader(key: str, name: str) -> bool:
    """Whether a type under `key` is a step that reads files. Prediction never builds those."""
    return key == "pipeline" and name.startswith("Load")


def leaves(value: Any, place: Place = (), depth: int = 0) -> Iterator[tuple[Place, Any]]:
    """Yield all that is not a built-in container, each with the keys that lead to it."""
    if depth > _DEEPEST:
        refuse(f"is nested more than {_DEEPEST} deep")
    if type(value) not in (dict, list, tuple):
        yield place, value
    elif not value:
        yield place, None
    elif isinstance(value, dict):
        for key, item in value.items():
            if not (CUT_KEYS.intersection(place) or (isinstance(key, str) and key.isidentifier())):
                refuse(f"has the key {reprlib.repr(key)}, which is not allowed")
            yield from leaves(item, (*place, str(key)), depth + 1)
    else:
        for item in value:
            yield from leaves(item, place, depth + 1)


@functools.cache
def derived_list() -> Mapping[str, Mapping[str, list[str]]]:
    """For each library its types by key, and under "words" all other text by key."""
    return json.loads(DERIVED_LIST.read_text(encoding="utf-8"))


def _is_allowed(place: Place, value: Any, library: str) -> bool:
    key = place[-1]
    if key == "type":
        is_nested_pipeline = place[-2] == "pipeline" and len(place) > 2
        return not is_nested_pipeline and _is_allowed_type(place[-2], value, library)
    if isinstance(value, str):
        words = (*derived_list()["words"].get(key, ()), *_MORE_WORDS.get(key, ()))
        return value in words or not CUT_KEYS.isdisjoint(place)
    return value is None or isinstance(value, int | float)


def _is_allowed_type(key: str, name: Any, library: str) -> bool:
    if not isinstance(name, str):
        return False
    scope, _, short = name.rpartition(".")
    if name in _listed_types(key, library):
        return True
    if scope in LIBRARIES:
        return short in _listed_types(key, scope)
    return scope == "shiftvit_mm" and short in _listed_types(key, library)


def _listed_types(key: str, library: str) -> tuple[str, ...]:
    types = derived_list()[library]
    losses = types.get("loss", ()) if key.startswith("loss_") else ()
    return (*types.get(key, ()), *losses, *_MORE_TYPES.get(key, ()))
