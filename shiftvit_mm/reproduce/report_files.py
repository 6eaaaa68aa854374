"""Write a table's figures as Markdown, CSV and a plot."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from ..utils.files import make_folder, write_atomically, write_figure, write_text
from ..utils.outputs import LEDGER, output_folder, read_record, record_outputs
from .plot import plot
from .request import Request
from .results import Result, measurement_setup, read_results

_NOT_RUN = "not run"


@contextmanager
def claim_report(request: Request) -> Iterator[None]:
    """Hold the report's files, unless one of a user's has such a name."""
    names = [f"{request.table_name}.{suffix}" for suffix in ("md", "csv", "png")]
    make_folder(request.root)
    page = request.root / names[0]
    with FileLock(request.root / ".report.lock"):  # Each Slurm job writes it as it ends.
        is_recorded = names[0] in read_record(request.root / LEDGER)
        title = f"# {request.table.title}".encode()
        if not is_recorded and page.is_file() and page.read_bytes().startswith(title):
            record_outputs(request.root, names)  # Format 1 had no ledger.
        with output_folder(request.root, names, overwrite=True):
            yield


def write_report(request: Request) -> Path:
    """Report every row of the table, chosen or not, and return the Markdown file."""
    path = request.root / f"{request.table_name}.md"
    with claim_report(request):
        lines = read_results(request)
        cells = [_cells(line, request.table.has_largest_batch) for line in lines]
        write_text(path, _page(request, lines, cells))
        with (
            write_atomically(path.with_suffix(".csv")) as partial,
            partial.open("w", newline="", encoding="utf-8") as file,
        ):
            csv.writer(file).writerows([cells[0], *(row.values() for row in cells)])
        write_figure(path.with_suffix(".png"), plot(request, lines), dpi=110)
    return path


def markdown_table(rows: Sequence[Mapping[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def format_cell(value: float | None, style: str, missing: str = "") -> str:
    return missing if value is None else format(value, style)


def _cells(line: Result, has_largest_batch: bool) -> dict[str, str]:
    cost = line.cost
    costs = {
        "Parameters (M)": format_cell(cost.parameters and cost.parameters / 1e6, ".2f", _NOT_RUN),
        "GMACs": format_cell(cost.gmacs, ".4g", _NOT_RUN),
        "Images/s": format_cell(cost.images_per_second, ".2f", _NOT_RUN),
    }
    if has_largest_batch:
        costs["Largest batch"] = format_cell(cost.largest_batch, "d", _NOT_RUN)
    return {
        "Model": line.row.name,
        "Metric": line.metric,
        **costs,
        "Published": format_cell(line.published, "", "not known"),
        "Measured": format_cell(line.measured, ".2f", _NOT_RUN),
        "Difference": format_cell(line.difference, ".2f"),
        "Trial": format_cell(line.trial, ".2f"),
        "Status": line.status,
    }


def _page(request: Request, lines: Sequence[Result], cells: Sequence[Mapping[str, str]]) -> str:
    tasks = dict.fromkeys(line.row.dataset.task for line in lines)
    sizes = ", ".join(
        "{} at {}x{}".format(task.name, *task.workload.input_size(request.quick)) for task in tasks
    )
    sources = dict.fromkeys(line.row.source for line in lines if line.row.source)
    paragraphs = [
        f"# {request.table.title}" + ": quick run with small models" * request.quick,
        "Measured holds only scores of the full model on the whole dataset, after the whole "
        "schedule or from a checkpoint. Any other score stands under Trial, and cannot be compared "
        "with Published.",
        markdown_table(cells),
        f"GMACs are multiply-adds for one image ({sizes}). Speed: {measurement_setup(request)}.",
        f"![Accuracy against speed]({request.table_name}.png)",
        "Published figures come from:",
        "\n".join(f"- {source}" for source in sources),
    ]
    return "\n\n".join(paragraphs) + "\n"
