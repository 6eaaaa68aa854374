"""Fill in the tables of `docs/model_zoo.md` from the metafile, for `benchmarks/reference.py`."""

import re

from ..checkpoint.zoo import ZooModel, zoo_models
from ..utils.paths import CONFIG_ROOT
from .report_files import format_cell, markdown_table
from .zoo import TABLES, Row, Table

_GENERATED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def with_tables(page: str) -> str:
    return _GENERATED.sub(lambda part: f"{part[1]}{_tables(TABLES[part[2]])}\n{part[3]}", page)


def _tables(table: Table) -> str:
    sources = list(dict.fromkeys(row.source for row in table.rows if row.source))
    datasets = dict.fromkeys(row.dataset.title for row in table.rows)
    groups = ([row for row in table.rows if row.dataset.title == title] for title in datasets)
    parts = [markdown_table([_cells(row, sources) for row in group]) for group in groups]
    notes = "\n".join(f"{number}. {source}" for number, source in enumerate(sources, 1))
    return "\n\n".join([*parts, notes])


def _cells(row: Row, sources: list[str]) -> dict[str, str]:
    def beside(ours: str, name: str, unit: float) -> str:
        return f"{ours} ({row.published[name] / unit:g})" if name in row.published else ours

    return {
        row.dataset.title: f"[{row.name}](../configs/{row.config.relative_to(CONFIG_ROOT)})",
        "Parameters, M": beside(f"{row.parameters / 1e6:.2f}", "Parameters", 1e6),
        "GMACs": beside(f"{row.gmacs:.4g}", "FLOPs", 1e9),
        **{f"Published {m.name}": format_cell(row.published.get(m.name), "") for m in row.metrics},
        "Source": str(sources.index(row.source) + 1) if row.source else "",
        "Weights": _weights(zoo_models()[row.name], row),
    }


def _weights(model: ZooModel, row: Row) -> str:
    if not model.address:
        return ""
    link = model.address.replace("hf://", "https://huggingface.co/")
    notes = [f"[public]({link})", *filter(None, [model.licence])]
    if model.scores_source != row.source:
        notes.append(f"{' / '.join(map(str, model.scores.values()))} by {model.scores_source}")
    return ", ".join(notes)
