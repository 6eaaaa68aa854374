"""Fit the hooks that count in iterations to a run. Those that count in epochs need nothing."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from ...utils.config import type_of
from ...utils.console import say
from ...utils.user_settings import UserSettings

_DEFAULT_MOMENTUM = 0.0002
# An average over more than a third of the run keeps 5% of the first weights to its end.
_LONGEST_WINDOW_SHARE, _SHORTENED_WINDOW_SHARE = 1 / 3, 0.1
_HIGHEST_MOMENTUM = 0.5


def hooks_in_steps(
    hooks: Sequence[Any], steps: int, steps_per_iter: float, settings: UserSettings
) -> list[Any]:
    """Return a copy of `custom_hooks`, for a run in which an iteration takes `steps_per_iter`."""
    fitted = deepcopy(list(hooks))
    for index, hook in enumerate(fitted):
        if isinstance(hook, dict) and type_of(hook) == "EMAHook":
            if hook.get("begin_iter"):
                hook["begin_iter"] = min(steps, round(hook["begin_iter"] * steps_per_iter))
            # The other kinds of average start short by themselves.
            is_plain = hook.get("ema_type", "ExponentialMovingAverage").endswith("MovingAverage")
            if is_plain and f"custom_hooks.{index}.momentum" not in settings.changed:
                _shorten_window(hook, steps)
    return fitted


def _shorten_window(hook: dict[str, Any], steps: int) -> None:
    momentum, updates = hook.get("momentum", _DEFAULT_MOMENTUM), steps / hook.get("interval", 1)
    if momentum < _HIGHEST_MOMENTUM and momentum * updates * _LONGEST_WINDOW_SHARE < 1:
        hook["momentum"] = min(_HIGHEST_MOMENTUM, 1 / (updates * _SHORTENED_WINDOW_SHARE))
        say(
            f"The run is too short for an EMA with momentum {momentum:g} to leave the first "
            f"weights behind, so it uses {hook['momentum']:.3g}."
        )
