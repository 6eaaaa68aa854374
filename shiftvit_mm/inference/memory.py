"""Limits on the memory that a checkpoint's own config may ask for.

Numbers that shape weights are held to the checkpoint's tensors while the model is built. Numbers
that shape only what it computes are held to the limits here, alone and multiplied together.
"""

import math
import re
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..errors import UserError
from ..utils.config import entries_in
from .allow_list import leaves, refuse

# The first pattern that matches the end of a number's dotted key gives its limit.
_LIMITS = {
    r"\w*_ranges?": math.inf,
    r"subdivision_steps": 6,
    r"(\w*scale_factor|\w*up_scale|\w*_up_ratio|rescales|neck\.scales)": 8,
    r"(sampling_ratio|scales_per_octave|num_outs|num_(feature_)?levels|recurrence|\w*_steps)": 16,
    r"(\w*window_sizes?|upsample_ratio)": 32,
    r"(\w*(padding|dilation|kern[ae]l|kern[ae]l_size)s?|\w*_pad|multi_grid|shift_pixels)": 64,
    r"(output_size|\w*roi_feat_size|mask_size|\w*pool_scales|num_grids)": 128,
    r"(\w*depths?|num_\w*(layers|blocks|stages|convs|fcs|stacks|modules)|stacked_convs)": 512,
    r"(\w*_divisor|test_pad_\w+|scales|ratios|octave_base_scale|\w*strides|\w*_topk)": 1024,
    r"(num_queries|num_proposals|base_sizes)": 4096,
    r"(scale|size|\w*crop_size|img_size|input_size|subdivision_num_points)": 16_384,
    r"(max_per_im\w+|max_num|nms_post)": 20_000,
    r"nms_pre": 100_000,
    r"\w+": 2**20,
}
_LIST_LENGTHS = {"scales": 32, "ratios": 32, "pool_scales": 32, "depths": 32, "pipeline": 32}
MOST_PIXELS = 2**25
MOST_ELEMENTS = 2**30
# An image that the pipeline does not resize is the user's own. Its size here is a usual one.
_USUAL_SIDE = 1024
_HEAD_STRIDE = 4
_HEAD_CHANNELS = 256
_MOST_WINDOW_OVERLAP = 8

# 16-bit weights are built in float32, and may be copied once more into our layout.
_BYTES_PER_STORED_BYTE = 4
_SPARE_BYTES = 2**27
_TENSORS_PER_STORED_TENSOR = 16
_SPARE_TENSORS = 4096
_FACTORIES = {torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn}


def check_numbers(parts: Mapping[str, Any]) -> None:
    """Refuse a config in which one number or list is past its limit.

    Args:
        parts: Its `model`, `data_preprocessor` and `pipeline`, less all that is not built.
    """
    for place, value in leaves(parts):
        if isinstance(value, int | float):
            name = ".".join(place)
            limit = next(v for k, v in _LIMITS.items() if re.search(rf"(^|\.){k}$", name))
            if not abs(value) <= limit:
                refuse(f"sets {name} to {value!r:.20}, past the limit of {limit:,}")
    for entry in entries_in(parts):
        for key, longest in _LIST_LENGTHS.items():
            if isinstance(entry.get(key), list | tuple) and len(entry[key]) > longest:
                refuse(f"has {len(entry[key])} entries in {key}, past the limit of {longest}")


def check_activations(recipe: Mapping[str, Any], model: Any, class_count: int) -> None:
    """Refuse a config whose numbers together make one image too costly, by an estimate.

    Args:
        recipe: One that passed `check_numbers`, as a dict.
        model: The model built from it.
        class_count: Its number of classes.
    """
    config, steps = recipe["model"], recipe["test_dataloader"]["dataset"]["pipeline"]
    pixels = _input_pixels([*steps, config.get("data_preprocessor")])
    if pixels > MOST_PIXELS:
        refuse(f"makes images of {pixels:,.0f} pixels, past the limit of {MOST_PIXELS:,}")
    label_scores = class_count * pixels * ("decode_head" in config)
    pixels = _window_pixels(config.get("test_cfg")) or pixels
    stem = next((m for m in model.backbone.modules() if isinstance(m, nn.Conv2d)), None)
    stem_cells = pixels / math.prod(stem.stride) if stem else 0
    stride = min(_HEAD_STRIDE, *_numbers(config["backbone"], "patch_size"), math.inf)
    upsampling = max([1, *_numbers(config.get("neck"), "scales|rescales|scale_factor")])
    head_cells = min(pixels / stride**2, stem_cells * upsampling**2 or math.inf)
    window = max(_numbers(config["backbone"], r"window_sizes?"), default=0)
    roi_side = max(_numbers(config.get("roi_head"), "output_size"), default=0)
    estimates = {
        "first feature map": stem_cells * (stem.out_channels if stem else 0) * 4,
        "heads' feature maps": head_cells * _HEAD_CHANNELS * 2,
        "window attention": stem_cells * window**2 * 4,
        "class scores": label_scores,
        "region features": max(_numbers(config, "max_per_img"), default=0)
        * roi_side**2
        * _HEAD_CHANNELS,
    }
    for name, elements in estimates.items():
        if elements > MOST_ELEMENTS:
            refuse(
                f"would need about {elements:,.0f} numbers for one image's {name}, past the limit "
                f"of {MOST_ELEMENTS:,}"
            )


def check_class_count(count: int, tensors: Iterable[Tensor]) -> None:
    """Refuse a list of classes that would widen even a trusted config's head past its weights.

    Args:
        count: How many classes a checkpoint names.
        tensors: The checkpoint's.
    """
    # A head may tell two classes apart with one output.
    if count > 1 + max((side for tensor in tensors for side in tensor.shape), default=0):
        raise UserError(
            f"The checkpoint names {count:,} classes, but none of its layers has so many outputs. "
            "Give the checkpoint of a whole model."
        )


def _numbers(node: Any, keys: str) -> list[float]:
    return [
        value
        for place, value in leaves(node, ("",))
        if isinstance(value, int | float) and value > 0 and re.fullmatch(keys, place[-1])
    ]


def _input_pixels(steps: Iterable[Any]) -> float:
    """The most pixels that an image has at any step."""
    sides: list[float] = [_USUAL_SIDE] * 2
    most = 0.0
    for step in entries_in(list(steps)):
        for key in ("scale", "crop_size", "size"):
            if given := _numbers(step.get(key), ""):
                sides = sorted(given * 2 if len(given) == 1 else given)[-2:]
                most = max(most, math.prod(sides))
        factor = max(_numbers(step, "scale_factor"), default=0)
        if factor or step.get("pad_to_square"):
            sides = [side * factor for side in sides] if factor else [max(sides)] * 2
            most = max(most, math.prod(sides))
    return most or math.prod(sides)


def _window_pixels(test_cfg: Any) -> float:
    """The area of a segmentor's sliding window, or 0."""
    if not (isinstance(test_cfg, dict) and test_cfg.get("mode") == "slide"):
        return 0
    crop, stride = _numbers(test_cfg, "crop_size"), _numbers(test_cfg, "stride")
    if len(stride) != 2 or max(crop, default=0) > _MOST_WINDOW_OVERLAP * min(stride):
        refuse(f"slides its window by less than 1/{_MOST_WINDOW_OVERLAP} of its size")
    return math.prod(crop)


class WeightBudget(TorchFunctionMode):
    """While active, refuses to make much more of tensors than a checkpoint holds.

    Args:
        tensors: The checkpoint's.
    """

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        super().__init__()
        storages = [tensor.untyped_storage() for tensor in tensors]
        self._stored = sum({id(storage): storage.nbytes() for storage in storages}.values())
        self._counted = weakref.WeakSet(storages)
        self._bytes_left = _BYTES_PER_STORED_BYTE * self._stored + _SPARE_BYTES
        self._tensors_left = _TENSORS_PER_STORED_TENSOR * len(storages) + _SPARE_TENSORS

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _FACTORIES:
            self._require(function(*args, **{**kwargs, "device": "meta"}).nbytes)
        result = function(*args, **kwargs)
        if isinstance(result, Tensor) and result.is_cpu and result.layout == torch.strided:
            storage = result.untyped_storage()
            if storage not in self._counted:
                self._require(storage.nbytes())
                self._counted.add(storage)
                self._spend(storage.nbytes(), 1)
                weakref.finalize(storage, self._spend, -storage.nbytes(), -1)
        return result

    def _spend(self, size: int, count: int) -> None:
        self._bytes_left -= size
        self._tensors_left -= count

    def _require(self, size: int) -> None:
        if size > self._bytes_left or self._tensors_left < 0:
            refuse(f"describes a far larger model than its {self._stored / 1e6:.1f} MB of weights")
