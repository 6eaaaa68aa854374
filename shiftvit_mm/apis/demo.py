"""Generate a small dataset and train a quick config on it."""

from pathlib import Path

from ..data.shapes import write_shapes
from ..engine.work_dir.folders import holds_a_run, numbered_folder
from ..errors import UserError
from ..tasks import Task
from ..utils.console import say
from ..utils.paths import CONFIG_ROOT
from .train import RunResult, train

# The config, its optimizer steps, and the number of training images.
_RECIPES = {
    Task.DETECTION: ("mask_rcnn_shapes.py", 800, 600),
    Task.SEGMENTATION: ("upernet.py", 500, 400),
    Task.CLASSIFICATION: ("classifier.py", 600, 3000),
}


def demo(task: Task = Task.DETECTION, work_dir: str | Path | None = None) -> RunResult:
    """Learn generated shapes from scratch, and score on shapes that were held out."""
    config, iters, images = _RECIPES[task]
    folder = Path(work_dir) if work_dir else numbered_folder(f"demo_{task.short_name}")
    if holds_a_run(folder) or (folder / "shapes").exists():
        raise UserError(f"{folder} already holds a run or its data. Pass another --work-dir.")
    say(f"Drawing shapes into {folder / 'shapes'}.")
    write_shapes(task, folder / "shapes", train=images, val=images // 6)
    return train(
        CONFIG_ROOT / "quick" / config, data=folder / "shapes", work_dir=folder, iters=iters
    )
