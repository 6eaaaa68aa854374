"""What was repaired, dropped or found doubtful while a dataset was read."""

from dataclasses import dataclass, field
from typing import Any, Literal

from .images import Header
from .plain_pickle import storable

Action = Literal["repaired", "dropped", "noted"]
_MAX_EXAMPLES = 20


@storable
@dataclass
class Finding:
    action: Action
    reason: str
    split: str
    count: int = 0
    examples: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return (
            f"{self.action} in {self.split}: {self.reason} ({self.count}), e.g. {self.examples[0]}"
        )


class Findings:
    """Counts the findings of one split by reason, and keeps the first files of each.

    `special_headers` has those of the images that are not plain, by path.
    """

    def __init__(self, split: str) -> None:
        self._split = split
        self._by_reason: dict[str, Finding] = {}
        self.special_headers: dict[str, Header] = {}

    def add(self, action: Action, reason: str, example: Any) -> None:
        if reason not in self._by_reason:
            self._by_reason[reason] = Finding(action, reason, self._split)
        finding = self._by_reason[reason]
        finding.count += 1
        if len(finding.examples) < _MAX_EXAMPLES and str(example) not in finding.examples:
            finding.examples.append(str(example))

    def all(self) -> list[Finding]:
        return list(self._by_reason.values())
