"""What the user asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import UserError, check_choices
from .datasets import DATASETS, Dataset
from .zoo import Row, Table, find_table

QUICK_STEPS = 50
# These change where a run's memory and time go. Anything else would change the recipe.
_OPTIONS = (
    "train_dataloader.batch_size",
    "train_dataloader.num_workers",
    "val_dataloader.num_workers",
    "test_dataloader.num_workers",
    "model.backbone.with_cp",
)


@dataclass(frozen=True)
class Request:
    """The `reproduce` command's arguments.

    Args:
        table_name: One of `zoo.TABLES`.
        patterns: Whole row names, or parts of them with `*`. Empty chooses the default rows.
        data: Each dataset's folder, by its name.
        checkpoints: Weights to score or to start from in place of training, by row name.
        work_dir: Where the rows' folders and the report go.
        quick: Whether to train small models, on generated data where none is given.
        iters: Optimizer steps per row, which makes it a trial. None follows the recipe.
        processes: Processes per row, one for each GPU.
        memory_gb: The memory budget for the largest batch.
        cfg_options: Config overrides that leave the recipe as it is, such as loader workers.
    """

    table_name: str
    patterns: Sequence[str] = ()
    data: Mapping[str, Path] = field(default_factory=dict)
    checkpoints: Mapping[str, str] = field(default_factory=dict)
    work_dir: Path = Path("work_dirs/reproduce")
    quick: bool = False
    iters: int | None = None
    processes: int = 1
    memory_gb: float = 10
    cfg_options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_choices("dataset", list(self.data), [dataset.name for dataset in DATASETS])
        counts = {"--iters": self.iters, "--gpus": self.processes, "--memory-gb": self.memory_gb}
        for flag, count in counts.items():
            if count is not None and not 0 < count < float("inf"):
                raise UserError(f"{flag} must be above 0, not {count}.")
        if changes := [key for key in self.cfg_options if key not in _OPTIONS]:
            raise UserError(
                f"{changes[0]} would change the recipe: use the `train` command for that. "
                f"--cfg-options takes {', '.join(_OPTIONS)}."
            )
        used = {name for row in self.rows for name in (row.name, row.starts_from)}
        if unused := [name for name in self.checkpoints if name not in used]:
            raise UserError(
                f"--checkpoint names {unused[0]!r}, which is neither a chosen row nor the "
                "pretraining of one. --dry-run lists the rows' whole names."
            )

    @property
    def table(self) -> Table:
        return find_table(self.table_name)

    @property
    def rows(self) -> list[Row]:
        """The chosen rows. Checkpoints for the table's rows choose those, unless patterns do."""
        scored = [row.name for row in self.table.rows if row.name in self.checkpoints]
        default = self.table.quick_rows if self.quick else ["*"]
        return self.table.select(self.patterns or scored or default)

    @property
    def steps(self) -> int | None:
        """The length of each training run, unless it is the recipe's."""
        return self.iters or (QUICK_STEPS if self.quick else None)

    @property
    def root(self) -> Path:
        """Tables share full-size rows. Each quick table has its own, as it has its own data."""
        return self.work_dir / f"quick_{self.table_name}" if self.quick else self.work_dir

    def folder_of(self, row: Row) -> Path:
        return self.root / row.name

    def data_of(self, dataset: Dataset) -> Path | None:
        """None stands for the folder that the config names."""
        return self.data.get(dataset.name) or self.generated_data(dataset)

    def generated_data(self, dataset: Dataset) -> Path | None:
        is_generated = self.quick and dataset.name not in self.data
        return self.root / "shapes" / dataset.task.name if is_generated else None

    def weights_of(self, row: Row) -> str | None:
        """Finished weights that a row which starts from `row` can take."""
        return self.checkpoints.get(row.name) or (None if self.quick else row.weights)
