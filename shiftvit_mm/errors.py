"""The error that commands show without a traceback, and phrases for its messages."""

import difflib
from collections.abc import Collection, Iterable, Sequence


class UserError(ValueError):
    """Something the user can put right. The message gives the cause and the cure."""


def listed(names: Iterable[str], most: int) -> str:
    """The first few distinct names, for a message."""
    unique = list(dict.fromkeys(names))
    more = f" and {len(unique) - most} more" if len(unique) > most else ""
    return ", ".join(unique[:most]) + more


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence with the closest of `known`, if any is close."""
    close = difflib.get_close_matches(name, list(known))
    return f"Did you mean {' or '.join(close)}? " if close else ""


def check_choices(kind: str, given: Sequence[str], known: Collection[str], hint: str = "") -> None:
    for name in given:
        if name not in known:
            raise UserError(
                f"There is no {kind} {name!r} here. Choose from {', '.join(known)}.{hint}"
            )
