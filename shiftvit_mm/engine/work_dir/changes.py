"""How a run's config differs from the one that a checkpoint records."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import UserError
from ...utils.config import flatten

_RECIPE_PARTS = (
    "model",
    "train_dataloader",
    "train_cfg",
    "optim_wrapper",
    "param_scheduler",
    "auto_scale_lr",
    "custom_hooks",
    "randomness",
    "mixed_precision",
)
# These change where or how fast a run goes, not what it computes. The fingerprint covers `source`.
_INCIDENTAL_KEYS = {"source", "init_cfg", "num_workers", "persistent_workers", "with_cp"}


def require_same_batch(old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Refuse to resume where a step would mean other images, given the two runs' configs."""
    batch = [config["auto_scale_lr"]["base_batch_size"] for config in (old, new)]
    if batch[0] != batch[1]:
        raise UserError(
            f"The run took {batch[0]} images a step. With {batch[1]}, its step would lie elsewhere "
            f"in the data and the schedule. Resume with --batch-size {batch[0]}."
        )


def recipe_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return differences(old, new, _RECIPE_PARTS)


def differences(old: Mapping[str, Any], new: Mapping[str, Any], parts: Sequence[str]) -> list[str]:
    before, after = (
        flatten({part: config.get(part) for part in parts}, skip=_INCIDENTAL_KEYS)
        for config in (old, new)
    )
    return [
        f"{name}: {before.get(name)!r:.60} -> {after.get(name)!r:.60}"
        for name in sorted(before | after)
        if before.get(name) != after.get(name)
    ]
