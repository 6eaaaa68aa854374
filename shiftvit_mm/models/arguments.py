"""Check and resolve the arguments that all backbones take."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import UserError

Config = Mapping[str, Any]


def resolve_arch(arch: str | Config, presets: Mapping[str, Config], **defaults: Any) -> Config:
    """Return a preset, or a complete dict with the presets' keys."""
    if isinstance(arch, str) and arch in presets:
        return {**defaults, **presets[arch]}
    keys = {*defaults, *next(iter(presets.values()))}
    if isinstance(arch, Mapping) and {*defaults, *arch} == keys:
        return {**defaults, **arch}
    raise UserError(
        f"arch is {arch!r}. Give one of {', '.join(presets)}, or a dict of "
        f"{', '.join(sorted(keys))}."
    )


def resolve_indices(out_indices: int | Sequence[int], stages: int) -> tuple[int, ...]:
    given = [out_indices] if isinstance(out_indices, int) else list(out_indices)
    indices = [index + stages if index < 0 else index for index in given]
    if not indices or indices != sorted(set(indices) & set(range(stages))):
        raise UserError(
            f"out_indices is {out_indices}. List stages from 0 to {stages - 1} in rising order."
        )
    return tuple(indices)


def check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int) or size < 1:
            raise UserError(f"{name} is {size!r}. Give one positive whole number.")


def drop_path_rates(last_rate: float, blocks: int) -> list[float]:
    if not 0 <= last_rate < 1:
        raise UserError(f"drop_path_rate is {last_rate}. It must be in [0, 1).")
    step = last_rate / max(blocks - 1, 1)
    return [block * step for block in range(blocks)]
