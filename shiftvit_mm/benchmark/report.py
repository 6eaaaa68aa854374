"""A benchmark's rows as a Markdown table, JSON and a plot."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from ..utils.files import write_figure, write_json, write_text
from ..utils.outputs import output_folder

_FILES = ("benchmark.json", "benchmark.md", "benchmark.png")


@dataclass(frozen=True)
class Report:
    """Every row has `case`, `model`, `ms` and `runs_ms`, and the rows of a case are adjacent.

    `columns` maps each other key that is shown to its heading and its format.
    """

    machine: str
    rows: Sequence[Mapping[str, Any]]
    columns: Mapping[str, tuple[str, str]]

    def table(self) -> str:
        columns = {"case": ("case", "{}"), "model": ("model", "{}"), **self.columns}
        shown = {
            key: column
            for key, column in columns.items()
            if any(row.get(key) is not None for row in self.rows)
        }
        lines = [[heading for heading, _ in shown.values()]] + [
            [
                "" if row.get(key) is None else form.format(row[key])
                for key, (_, form) in shown.items()
            ]
            for row in self.rows
        ]
        widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        text = "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
        return f"{self.machine}\n\n{text}\n"

    def write(self, folder: Path) -> None:
        write_json(folder / "benchmark.json", {"machine": self.machine, "rows": list(self.rows)})
        write_text(folder / "benchmark.md", self.table())
        write_figure(folder / "benchmark.png", self._figure(), dpi=110)

    def _figure(self) -> Any:
        from matplotlib.figure import Figure

        cases = [(case, list(rows)) for case, rows in groupby(self.rows, lambda row: row["case"])]
        height = 0.6 + 0.9 * len(cases) + 0.25 * len(self.rows)
        figure = Figure(figsize=(8, height), layout="constrained")
        figure.suptitle(self.machine, parse_math=False)
        panels = figure.subplots(len(cases), squeeze=False)[:, 0]
        for panel, (case, rows) in zip(panels, cases, strict=True):
            times = [row["ms"] for row in rows]
            ranges = [[abs(end(r["runs_ms"]) - r["ms"]) for r in rows] for end in (min, max)]
            panel.bar_label(panel.barh(range(len(rows)), times, xerr=ranges), fmt="%.0f", padding=3)
            panel.set_yticks(range(len(rows)), [row["model"] for row in rows], parse_math=False)
            panel.set_title(case, parse_math=False)
            panel.invert_yaxis()
            panel.margins(x=0.1)
        panels[-1].set_xlabel("milliseconds (median and range; less is better)")
        return figure


def run_and_save(
    benchmark: Callable[[], Report], folder: Path | None, overwrite: bool, default_name: str
) -> None:
    """Print a benchmark's table and write its files, refusing a folder in use before it runs."""
    with output_folder(folder, _FILES, overwrite, default_name) as out:
        report = benchmark()
        print(report.table())
        report.write(out)
    print(f"Results are in {out}")
