"""A run's losses and scores over time, and their plot."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from ...evaluation.main_metrics import Metric, main_scores
from ...utils.files import write_figure, write_json


class History:
    """`training` has a row per logging interval, and `validation` one per validation."""

    def __init__(
        self,
        training: list[dict[str, float]] | None = None,
        validation: list[dict[str, float]] | None = None,
    ) -> None:
        self.training = training or []
        self.validation = validation or []
        self._pending: dict[str, list[float]] = defaultdict(list)

    def note(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._pending[name].append(value)

    def close_interval(self, step: int, lr: float) -> dict[str, float]:
        """Average what was noted since the last row into a new one."""
        means = {name: sum(values) / len(values) for name, values in self._pending.items()}
        self._pending.clear()
        self.training.append({"step": step, "lr": lr, **means})
        return self.training[-1]

    def scores_since(self, step: int) -> list[dict[str, float]]:
        rows = (row for row in self.validation if row["step"] >= step)
        return [{name: value for name, value in row.items() if name != "step"} for row in rows]

    def state_dict(self) -> dict[str, Any]:
        return {"training": self.training, "validation": self.validation}

    def write(self, work_dir: Path, metrics: Sequence[Metric]) -> None:
        write_json(work_dir / "history.json", self.state_dict())
        write_figure(work_dir / "curves.png", self._draw(metrics), dpi=110)

    @cached_property
    def _panels(self) -> Any:
        """One figure for the whole run: discarded ones would pile up as garbage."""
        from matplotlib.figure import Figure

        return Figure(figsize=(12, 3.6), layout="constrained").subplots(1, 3)

    def _draw(self, metrics: Sequence[Metric]) -> Any:
        losses = dict.fromkeys(name for row in self.training for name in row if "loss" in name)
        scored = {k: v for row in self.validation for k, v in row.items() if k != "step"}
        panels = {
            "Training loss": (self.training, list(losses), "-"),
            "Validation": (self.validation, list(main_scores(scored, metrics)), "o-"),
            "Learning rate": (self.training, ["lr"], "-"),
        }
        for axes, (title, (rows, names, style)) in zip(self._panels, panels.items(), strict=True):
            axes.clear()
            for name in names:
                points = [(row["step"], row[name]) for row in rows if name in row]
                axes.plot(*zip(*points, strict=True), style, label=name)
            axes.set(title=title, xlabel="optimizer step")
            axes.set_xlim(left=0)
            axes.grid(alpha=0.3)
            if names and names != ["lr"]:
                axes.legend(fontsize=8)
        return self._panels[0].figure
