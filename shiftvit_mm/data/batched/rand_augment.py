"""The rule for mmpretrain's RandAugment, with a function for each policy that draws its edit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
from mmpretrain.datasets import transforms

from ...ops.augment import colour
from ...ops.augment.regions import warp
from .packer import Results, Rule, Stage
from .pending import LEVELS, Edit, PendingImage, table_edit

Shape = tuple[int, int]
_WARPS = {mode: partial(warp, mode=mode) for mode in ("nearest", "bilinear", "bicubic")}
# These treat each level alike wherever it occurs, so the policy itself makes a table.
_BY_TABLE = (
    *(transforms.Invert, transforms.Posterize, transforms.Brightness),
    *(transforms.Solarize, transforms.SolarizeAdd),
)


def _magnitude(policy: Any, fixed: float | None) -> float:
    return policy.random_negative(policy.random_magnitude() if fixed is None else fixed)


def _blend(apply: Callable[..., Any], policy: Any, shape: Shape) -> Edit:
    return Edit(apply, [1 + _magnitude(policy, policy.magnitude)])


def _rotate(policy: Any, shape: Shape) -> Edit:
    centre = policy.center or ((shape[1] - 1) / 2, (shape[0] - 1) / 2)
    matrix = cv2.getRotationMatrix2D(centre, -_magnitude(policy, policy.angle), policy.scale)
    # This policy hands a lone number to OpenCV, which takes it for blue.
    return _warp(policy, shape, matrix, np.append(policy.pad_val, (0, 0))[:3])


def _shear(policy: Any, shape: Shape) -> Edit:
    matrix, axis = np.eye(2, 3), int(policy.direction == "vertical")
    matrix[axis, 1 - axis] = _magnitude(policy, policy.magnitude)
    return _warp(policy, shape, matrix, np.full(3, policy.pad_val))


def _translate(policy: Any, shape: Shape) -> Edit:
    matrix, axis = np.eye(2, 3), int(policy.direction == "vertical")
    matrix[axis, 2] = _magnitude(policy, policy.magnitude) * shape[1 - axis]
    return _warp(policy, shape, matrix, np.full(3, policy.pad_val))


def _warp(policy: Any, shape: Shape, matrix: np.ndarray, border: np.ndarray) -> Edit:
    inverse: np.ndarray = cv2.invertAffineTransform(matrix)
    inverse[:, 2] += 0.5
    inverse *= [[2 / shape[1]], [2 / shape[0]]]
    inverse[:, 2] -= 1
    return Edit(_WARPS[policy.interpolation], np.append(inverse, np.rint(border).clip(0, 255)))


_DRAWS: dict[type, Callable[[Any, Shape], Edit]] = {
    transforms.AutoContrast: lambda policy, shape: Edit(colour.auto_contrast),
    transforms.Equalize: lambda policy, shape: Edit(colour.equalize),
    transforms.ColorTransform: partial(_blend, colour.adjust_colour),
    transforms.Contrast: partial(_blend, colour.adjust_contrast),
    transforms.Sharpness: partial(_blend, colour.adjust_sharpness),
    transforms.Rotate: _rotate,
    transforms.Shear: _shear,
    transforms.Translate: _translate,
}


def _draw(step: Any, results: Results, image: PendingImage) -> None:
    for policy in (step.transforms[index] for index in step.random_policy_indices()):
        if type(policy) in _BY_TABLE:
            edit = table_edit(policy(dict(img=LEVELS))["img"])
        else:
            edit = None if policy.random_disable() else _DRAWS[type(policy)](policy, image.shape)
        image.edits.append(edit)


def _supports(step: Any) -> bool:
    return all(
        type(policy) in (*_BY_TABLE, *_DRAWS)
        and getattr(policy, "interpolation", "nearest") in _WARPS
        for policy in step.transforms
    )


RAND_AUGMENT = Rule(Stage.EDIT, _draw, _supports)
