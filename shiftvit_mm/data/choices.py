"""What the training data decides for a model. It is decided once, and travels with the model."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from mmengine import Config

from ..errors import UserError
from ..utils.config import entries_in
from .corpus import Corpus
from .cropping import without_crop
from .detection_limit import COCO_LIMIT, HIGHEST_LIMIT, raise_limits
from .image_size import LARGEST_SIZE, SMALLEST_SIZE, set_image_size
from .intensity import measure_range
from .mirroring import add_flips, mirrored_classes, remove_flips
from .pixels import FULL_SCALE_SPAN, PIXEL_TYPES, PixelFormat
from .tiles import HIGHEST_SCALE, LOWEST_SCALE

_MOST_BANDS = 65_535
_LARGEST_VALUE, _SMALLEST_SPAN = 1e37, 1e-35  # What float32 can scale.


@dataclass(frozen=True, kw_only=True)
class Choices(PixelFormat):
    """A `PixelFormat`, and where a model departs from its config. The default changes nothing.

    Args:
        flip: Whether images are mirrored. None leaves it to the config.
        whole_image: Whether a classifier resizes where its config would crop.
        max_detections: How many objects a detector may report in one image.
        image_size: The long side that images are resized to. None leaves it to the config.
        tile: Whether images are cut into tiles, which stand for them in the two above.
        training_scale: The model's pixels for each of a training image's, which tiles keep to.
    """

    flip: bool | None = None
    whole_image: bool = False
    max_detections: int = COCO_LIMIT
    image_size: int | None = None
    tile: bool = False
    training_scale: float = 1.0

    def to_dict(self) -> dict[str, Any]:
        """Return what differs from the default, as plain data."""
        default = asdict(Choices())
        return {key: value for key, value in asdict(self).items() if value != default[key]}

    @classmethod
    def from_dict(cls, stored: Any, origin: str = "The config") -> Self:
        """Read what `to_dict` wrote, which is not trusted."""
        if not isinstance(stored, Mapping):
            raise UserError(f"{origin} has `choices` that are no dict. Use an intact copy of it.")
        values: dict[str, Any] = {
            key: tuple(v) if isinstance(v, list) else v for key, v in stored.items()
        }
        for key, value in values.items():
            is_valid, expected = _VALID.get(key, (lambda _: False, "left out"))
            if not is_valid(value):
                raise UserError(
                    f"{origin} sets {reprlib.repr(key)} to {reprlib.repr(value)}. "
                    f"It must be {expected}."
                )
        return cls(**values)

    @classmethod
    def from_meta(cls, meta: Mapping[str, Any]) -> Self:
        """Read a checkpoint's `meta`. One that states no choices ran as its config has it."""
        dataset_meta = meta.get("dataset_meta")
        stored = dataset_meta.get("choices", {}) if isinstance(dataset_meta, Mapping) else {}
        return cls.from_dict(stored, "The checkpoint")

    def apply(self, cfg: Config, *, keep_shifts: bool = False) -> None:
        """Edit the model and the pipelines. `keep_shifts` is that of `without_crop`."""
        if self.flip is False:
            remove_flips(cfg)
        elif self.flip and cfg.get("train_dataloader"):
            add_flips(cfg)
        if self.max_detections > COCO_LIMIT:
            raise_limits(cfg.model, self.max_detections)
        if self.whole_image:
            for holder, key in _pipelines(cfg):
                holder[key] = without_crop(holder[key], keep_shifts=keep_shifts)
        if self.image_size:
            set_image_size(cfg, self.image_size)

    def describe(self, corpus: Corpus, classes: Sequence[str]) -> list[str]:
        """Return a line for each choice."""
        lines = []
        headers = (h for split in corpus.splits.values() for h in split.special_headers.values())
        if not self.bands and (count := sum(header.has_alpha for header in headers)):
            lines.append(
                f"Images with an alpha channel ({count:,}) are laid over mid-grey. If it holds "
                "data, choose with --bands."
            )
        if self.bands:
            lines.append("Bands {}, {} and {} are read as red, green and blue.".format(*self.bands))
        if self.intensity_range:
            low, high = self.intensity_range
            others = " 8-bit images stay as they are." * ("uint8" in self.pixel_types)
            lines.append(
                f"Pixel values from {low:g} to {high:g}, as measured on the training images, are "
                f"scaled to 0 to 255.{others}"
            )
        if self.flip is False and (pair := mirrored_classes(classes)):
            lines.append("Images are never mirrored: it would swap {!r} and {!r}.".format(*pair))
        elif self.flip is not None:
            lines.append(f"Images are {'randomly' if self.flip else 'never'} mirrored, as asked.")
        if self.whole_image:
            lines.append("The classifier sees the whole image, resized without a crop.")
        if self.tile:
            lines.append(
                f"Images are cut into tiles and seen at {self.training_scale:.0%} of their size, "
                "so that small objects stay visible. --no-tile resizes them whole."
            )
        elif self.image_size:
            lines.append(f"Images are resized to a long side of {self.image_size:,} pixels.")
        if self.max_detections > COCO_LIMIT:
            lines.append(
                f"Some images are crowded, so the limit on detections is {self.max_detections:,} "
                f"{'a tile' if self.tile else 'an image'}, not {COCO_LIMIT}."
            )
        return lines


def _pipelines(cfg: Config) -> list[tuple[Any, str]]:
    loaders = [cfg.get(f"{name}_dataloader") for name in ("train", "val", "test")]
    holders = [(entry, "pipeline") for entry in entries_in(loaders) if entry.get("pipeline")]
    return holders + [(cfg, "tta_pipeline")] * bool(cfg.get("tta_pipeline"))


def asked_for(settings: Any) -> dict[str, Any]:
    """Return the choices that a user states, at the top of a config or as flags."""
    keys = ("bands", "flip", "whole_image", "image_size", "tile")
    asked = {key: settings[key] for key in keys if settings.get(key) is not None}
    checked = Choices.from_dict(asked, "The command or the config")
    return {key: getattr(checked, key) for key in asked}


def decide(corpus: Corpus, classes: Sequence[str], settings: Mapping[str, Any]) -> Choices:
    """Measure the training images, and read the class names.

    Args:
        corpus: The dataset. Without a training split, the images to be scored are measured.
        classes: The model's class names.
        settings: The choices that are made already, by the user or the task.
    """
    flip = False if mirrored_classes(classes) else None
    choices = Choices(**{"flip": flip, **settings})
    split = corpus.splits.get("train") or corpus.splits["val"]
    headers = split.special_headers
    types, counts = (
        {h.pixel_type for h in headers.values()},
        {h.band_count for h in headers.values()},
    )
    if len(headers) < len(split):
        types, counts = types | {"uint8"}, counts | {3}
    if {"integer", "float"} <= types:
        examples = {header.pixel_type: path for path, header in headers.items()}
        raise UserError(
            f"{examples['integer']} has integer pixels and {examples['float']} floating-point "
            "ones, so no one intensity range fits both. Save all images alike."
        )
    if choices.bands and len(counts) == 1 and min(counts) >= max(choices.bands):
        choices = replace(choices, band_count=counts.pop())
    choices = replace(choices, pixel_types=tuple(sorted(types)))
    _check_layouts(choices, corpus)
    if deep := [path for path, header in headers.items() if header.pixel_type != "uint8"]:
        low, high = measure_range(deep, choices.bands)
        # Among 8-bit photos, one that fills 16 bits is on the same scale.
        is_photo = types == {"uint8", "integer"} and low >= 0 and high - low >= FULL_SCALE_SPAN
        if is_photo and high < 2**16:
            return replace(choices, pixel_types=("uint8",))
        choices = replace(choices, intensity_range=(low, high))
    return choices


def check_fit(choices: Choices, corpus: Corpus) -> None:
    """Refuse a dataset whose images a model with these choices would see wrongly."""
    _check_layouts(choices, corpus)
    for split in corpus.splits.values():
        for kind in PIXEL_TYPES.keys() - {"uint8"}:
            if paths := [p for p, h in split.special_headers.items() if h.pixel_type == kind]:
                name = f"{paths[0]}, with the {len(paths) - 1} like it," if paths[1:] else paths[0]
                choices.check_values(name, kind, *measure_range(paths, choices.bands))


def _check_layouts(choices: Choices, corpus: Corpus) -> None:
    for split in corpus.splits.values():
        for path, header in split.special_headers.items():
            choices.check_layout(path, header.pixel_type, header.band_count, header.has_alpha)
        if corpus.has_images and split.is_plain.any():
            choices.check_layout(split[int(split.is_plain.argmax())].path, "uint8", 3, False)


def _counts_to(most: int) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and 1 <= value <= most


def _tuple_of(sizes: Sequence[int], is_item: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda v: isinstance(v, tuple) and len(v) in sizes and all(map(is_item, v))


def _is_range(value: Any) -> bool:
    is_pair = _tuple_of([2], lambda v: type(v) in (int, float) and abs(v) < _LARGEST_VALUE)(value)
    return is_pair and value[1] - value[0] > _SMALLEST_SPAN


_SWITCH = (lambda value: isinstance(value, bool), "True or False")
_VALID: dict[str, tuple[Callable[[Any], bool], str]] = dict(
    bands=(_tuple_of([3], _counts_to(_MOST_BANDS)), "three band numbers, counted from 1"),
    band_count=(_counts_to(_MOST_BANDS), "a number of bands"),
    intensity_range=(_is_range, "two finite numbers, the lower first"),
    pixel_types=(
        _tuple_of([1, 2, 3], lambda name: isinstance(name, str) and name in PIXEL_TYPES),
        f"some of {', '.join(PIXEL_TYPES)}",
    ),
    flip=_SWITCH,
    whole_image=_SWITCH,
    tile=_SWITCH,
    training_scale=(
        lambda value: type(value) in (int, float) and LOWEST_SCALE <= value <= HIGHEST_SCALE,
        f"a number from {LOWEST_SCALE} to {HIGHEST_SCALE}",
    ),
    max_detections=(_counts_to(HIGHEST_LIMIT), f"a whole number up to {HIGHEST_LIMIT}"),
    image_size=(
        lambda value: _counts_to(LARGEST_SIZE)(value) and value >= SMALLEST_SIZE,
        f"a whole number from {SMALLEST_SIZE} to {LARGEST_SIZE}",
    ),
)
