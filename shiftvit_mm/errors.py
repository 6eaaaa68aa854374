"""The error that commands show without a traceback."""

from collections.abc import Iterable


class UserError(ValueError):
    """Something the user can put right. The message gives the cause and the cure."""


def listed(names: Iterable[str], most: int) -> str:
    """The first few distinct names, for a message."""
    unique = list(dict.fromkeys(names))
    more = f" and {len(unique) - most} more" if len(unique) > most else ""
    return ", ".join(unique[:most]) + more
