"""The models of `configs/metafile.yml`, and the tables that they form."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ..checkpoint.zoo import read_metafile
from ..errors import UserError, check_choices, did_you_mean
from ..evaluation.main_metrics import Metric
from ..utils.paths import CONFIG_ROOT
from .datasets import ADE20K, COCO, DATASETS, IMAGENET, Dataset


@dataclass(frozen=True)
class Row:
    """A model. It starts from the weights of the row `starts_from`, if any.

    A row that does not train is scored with those, or else with its own public `weights`.
    `gmacs` and `parameters` are our counts; `published` holds others' figures, from `source`.
    """

    name: str
    config: Path
    tables: Sequence[str]
    dataset: Dataset
    starts_from: str | None
    trains: bool
    weights: str | None
    parameters: int
    gmacs: float
    published: Mapping[str, float]
    source: str | None

    @property
    def metrics(self) -> Sequence[Metric]:
        return self.dataset.task.training.metrics

    @property
    def pretraining(self) -> "Row | None":
        return read_rows()[self.starts_from] if self.starts_from else None


@dataclass(frozen=True)
class Table:
    """A quick run takes `quick_rows` by default, since the others differ from them only in size."""

    name: str
    title: str
    dataset: Dataset
    quick_rows: Sequence[str]
    has_largest_batch: bool = False

    @property
    def rows(self) -> list[Row]:
        return [row for row in read_rows().values() if self.name in row.tables]

    def select(self, patterns: Sequence[str]) -> list[Row]:
        """The rows that match any pattern. A whole name may also be that of a pretraining row."""
        starts = {row.starts_from for row in self.rows}
        chosen: set[str] = set()
        for pattern in patterns:
            wildcard = f"*{pattern}*"
            names = [row.name for row in self.rows if fnmatchcase(row.name, wildcard)]
            if pattern in starts or pattern in names:
                names = [pattern]
            if not names:
                hint = did_you_mean(pattern, (row.name for row in self.rows))
                raise UserError(
                    f"No row of {self.name} matches {pattern!r}. {hint}--dry-run lists the rows."
                )
            chosen.update(names)
        return [row for row in read_rows().values() if row.name in chosen]


TABLES = {
    table.name: table
    for table in (
        Table("imagenet", "ImageNet classification", IMAGENET, ("resnet50", "_t_")),
        Table(
            "coco",
            "COCO detection and instance segmentation",
            COCO,
            (
                "mask_rcnn_resnet50_coco",
                "mask_rcnn_swin_t_coco",
                "mask_rcnn_shift_t_coco",
                "cascade*_t_3x",
            ),
        ),
        Table("ade20k", "ADE20K semantic segmentation", ADE20K, ("resnet50", "_t_ade20k")),
        Table("ablations", "Ablations of Shift-T on ImageNet", IMAGENET, ("*",)),
        Table(
            "attention_removal",
            "Attention removal",
            IMAGENET,
            ("deit_b_imagenet", "deit_b_40", "swin"),
            has_largest_batch=True,
        ),
    )
}


def find_table(name: str) -> Table:
    check_choices("table", [name], TABLES)
    return TABLES[name]


@functools.cache
def read_rows() -> dict[str, Row]:
    return {model["Name"]: _row(model) for model in read_metafile()}


def _row(model: Mapping[str, Any]) -> Row:
    facts, results = model["Metadata"], model["Results"]
    figures = (figure for result in results for figure in result["Metrics"].items())
    return Row(
        name=model["Name"],
        config=CONFIG_ROOT / model["Config"].removeprefix("configs/"),
        tables=facts["Tables"],
        dataset=next(dataset for dataset in DATASETS if dataset.title == results[0]["Dataset"]),
        starts_from=facts.get("Starts From"),
        trains=facts.get("Trains", True),
        weights=model.get("Weights"),
        parameters=facts["Parameters"],
        gmacs=facts["FLOPs"] / 1e9,
        published={name: value for name, value in figures if value is not None},
        source=results[0].get("Source"),
    )
