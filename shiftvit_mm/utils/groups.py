"""Group things that can share a batch."""

from collections import defaultdict
from collections.abc import Hashable, Iterable


def equal_groups(keys: Iterable[Hashable]) -> list[list[int]]:
    """The positions of each distinct key, in the order in which the keys first appear."""
    groups = defaultdict(list)
    for position, key in enumerate(keys):
        groups[key].append(position)
    return list(groups.values())
