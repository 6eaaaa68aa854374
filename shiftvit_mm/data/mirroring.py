"""Find classes that are each other's mirror image, and turn a config's flips on or off."""

import re
from collections.abc import Sequence
from typing import Any

from mmengine import Config

from ..errors import UserError
from ..utils.config import entries_in, steps_named, type_of

# The short ones count only as whole words.
_SIDES = [
    re.compile(pattern)
    for pattern in (
        r"left|right|\b(?:l|r|lh|rh|lt|rt)\b",
        r"east|west",
        r"(?:counter|anti)? ?clockwise|\bc?cw\b",
        r"link(?:s|e[rs]?)|recht(?:s|e[rs]?)|gauche|droite?|izquierd[ao]|derech[ao]|左|右",
    )
]


def mirrored_classes(classes: Sequence[str]) -> tuple[str, str] | None:
    """Return two names that differ only in a side, as 'turn_left' and 'turn_right' do."""
    seen: dict[tuple[Any, ...], tuple[str, list[str]]] = {}
    for name in classes:
        spaced = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z\d])|(?<=[A-Z])(?=\d|[A-Z][a-z])", " ", name)
        words = spaced.casefold()
        for pattern in _SIDES:
            if sides := pattern.findall(words):
                rest = pattern, *pattern.sub(" ", words).split()
                twin, twin_sides = seen.setdefault(rest, (name, sides))
                if twin_sides != sides:
                    return twin, name
    return None


def remove_flips(cfg: Config) -> None:
    """Never mirror an image, in training or in test-time augmentation."""
    for step in entries_in([cfg.get("train_dataloader"), cfg.get("tta_pipeline")]):
        if type_of(step) == "RandomFlip":
            step["prob"] = 0.0
        elif type_of(step) in ("HorizontalFlip", "VerticalFlip"):  # Those of Albumentations.
            step["p"] = 0.0
    for step in steps_named("TestTimeAug", cfg.get("tta_pipeline")):
        # Views that differed only in their flip are now the same.
        step["transforms"] = [
            [view for index, view in enumerate(views) if view not in views[:index]]
            for views in step["transforms"]
        ]


def add_flips(cfg: Config) -> None:
    """Mirror half of the training images, unless the pipeline mirrors some already."""
    loader = cfg.train_dataloader
    flips = steps_named("RandomFlip", loader)
    if any(step.get("prob") for step in flips):
        return
    if flips:
        flips[0]["prob"] = 0.5
        return
    for entry in entries_in(loader):
        for index, step in enumerate(entry.get("pipeline") or []):
            if type_of(step).startswith("Pack"):
                entry["pipeline"].insert(index, dict(type="RandomFlip", prob=0.5))
                return
    raise UserError("--flip found no place in this training pipeline. Add a RandomFlip step to it.")
