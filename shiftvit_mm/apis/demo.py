"""Generate a small dataset and train a quick config on it."""

import shlex
from pathlib import Path

from ..engine.work_dir.folders import check_contents
from ..errors import UserError
from ..ops.dispatch import select_device
from ..tasks import task_named
from ..utils.console import say
from ..utils.outputs import is_run, new_folder
from ..utils.paths import CONFIG_ROOT
from .train import RunResult, train


def demo(
    task: str = "detection", work_dir: str | Path | None = None, *, device: str | None = None
) -> RunResult:
    """Learn generated shapes from scratch, and score on shapes that were held out.

    Args:
        task: "detection", "segmentation" or "classification", or "det", "seg" or "cls".
        work_dir: The folder for the data and the run. None makes a new one in `work_dirs/`.
        device: Such as "cpu" or "cuda:1". None takes the GPU if there is one.
    """
    spec = task_named(task)
    select_device(device)  # Refuse a bad one before the data is drawn.
    folder = Path(work_dir) if work_dir else new_folder(f"demo_{spec.short_name}")
    data, images = folder / "shapes", spec.demo.images
    if is_run(folder) or data.exists():
        raise UserError(f"{folder} already holds a run or {data.name}/. Pass another --work-dir.")
    check_contents(folder, resume=False)
    say(f"Drawing shapes into {data}.")
    spec.demo.write_shapes(data, train=images, val=images // 6)
    config = CONFIG_ROOT / f"{spec.demo.config}.py"
    try:
        return train(config, data=data, work_dir=folder, iters=spec.demo.steps, device=device)
    except KeyboardInterrupt:
        command = shlex.join(["shiftvit-mm", "train", str(folder / "config.py"), "--resume"])
        advice = f" To go on, run `{command}`." if (folder / "last.pth").exists() else ""
        raise KeyboardInterrupt(f"Stopped.{advice}") from None
