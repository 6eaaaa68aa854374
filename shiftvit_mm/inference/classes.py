"""A model's class names, colours and dataset ids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..data.classes import spaced_colour
from ..data.standards import COCO_IDS, classes_of
from ..errors import UserError


@dataclass(frozen=True, eq=False)
class Classes:
    """Indexed by label. `colours` is RGB, count x 3; `category_ids` are the dataset's own."""

    names: tuple[str, ...]
    colours: np.ndarray
    category_ids: tuple[int | str, ...]

    @classmethod
    def from_meta(cls, meta: Mapping[str, Any], count: int) -> Self:
        """Read a checkpoint's `dataset_meta`. What it lacks is made from the labels' numbers."""
        try:
            names = tuple(str(name) for name in meta.get("classes") or range(count))
            stored_ids = meta.get("category_ids") or _usual_ids(names)
            ids = tuple(id_ if isinstance(id_, str) else int(id_) for id_ in stored_ids)
            palette = np.array(meta.get("palette") or [], np.uint8).reshape(-1, 3)
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            raise UserError(f"The checkpoint's list of classes is damaged ({error}).") from error
        if len(names) != count or len(ids) != count:
            raise UserError(
                f"The checkpoint names {len(names)} classes, but the model has {count}. "
                "Use the config that the checkpoint was trained with."
            )
        if len(palette) < count:
            palette = np.array([spaced_colour(label) for label in range(count)], np.uint8)
        return cls(names, palette[:count], ids)

    def to_meta(self) -> dict[str, Any]:
        return {
            "classes": list(self.names),
            "palette": self.colours.tolist(),
            "category_ids": list(self.category_ids),
        }


def _usual_ids(names: tuple[str, ...]) -> Sequence[int]:
    """mmdet's checkpoints name COCO's classes, but not their ids."""
    is_coco = (
        len(names) == len(COCO_IDS) and names[0] == "person" and list(names) == classes_of("COCO")
    )
    return COCO_IDS if is_coco else range(len(names))
