"""Score a checkpoint, or a file of predictions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process

from ..engine.failures import explain_failures
from ..engine.loops.runner import free_finished_runs
from ..engine.reporting import report_test
from ..engine.resolve.testing import TestFlags, resolve_test
from ..engine.testing import score_checkpoint
from ..errors import UserError
from ..evaluation import score_predictions
from ..evaluation.main_metrics import main_scores
from ..evaluation.results_file import build_coco_metric
from ..tasks import task_of
from ..utils.config_files import ConfigSource, load_config, trained_weights
from ..utils.files import write_json
from ..utils.user_settings import user_settings
from .train import RunResult


def test(
    config: ConfigSource,
    checkpoint: str | Path | None = None,
    *,
    data: str | Path | None = None,
    predictions: str | Path | None = None,
    work_dir: str | Path | None = None,
    overwrite: bool = False,
    tta: bool = False,
    image_size: int | None = None,
    tile: bool | None = None,
    device: str | None = None,
    amp: bool | None = None,
    launcher: str = "none",
    cfg_options: Mapping[str, Any] | None = None,
) -> RunResult:
    """Score on the validation split.

    Args:
        config: A config file, the name of a bundled one, or a `Config`, which stays unchanged.
        checkpoint: What `load` takes. None takes the config's `load_from`.
        data: Your dataset's folder. None takes the data that the config names.
        predictions: A COCO results file, to score in place of a checkpoint.
        work_dir: The folder for the results. None makes a new one in `work_dirs/`.
        overwrite: Whether to replace our earlier results in `work_dir`.
        tta: Whether to test at several scales and with flips, by the config's `tta_pipeline`.
        image_size: The long side that images are resized to, or a classifier's square. None
            keeps the model's own.
        tile: Whether to work in overlapping tiles, at the scale of training. None does if the
            model was trained in them.
        device: Such as "cpu" or "cuda:1". None takes the GPU if there is one.
        amp: Whether to compute in 16 bits. None does on a GPU.
        launcher: What started the processes: "none", "pytorch", "slurm" or "mpi".
        cfg_options: Overrides by dotted key, such as `{"test_evaluator.classwise": True}`.

    Example:
        shiftvit_mm.test("run/config.py", "run/best.pth", data="my_data").metrics
    """
    cfg = load_config(config, cfg_options)
    task = task_of(cfg)
    if checkpoint and predictions:
        raise UserError("Give a checkpoint or --predictions, not both.")
    if predictions and (tta or device or (amp, image_size, tile) != (None, None, None)):
        raise UserError(
            "No model runs for --predictions, so --tta, --image-size, --tile, --amp and --device "
            "have no effect on it."
        )
    source = None if predictions else trained_weights(cfg, checkpoint, cfg_options)
    if not (source or predictions):
        raise UserError("There is nothing to score. Give a checkpoint, or --predictions FILE.")
    flags = TestFlags(
        data=data,
        work_dir=work_dir,
        overwrite=overwrite,
        tta=tta,
        image_size=image_size,
        tile=tile,
        device=device,
        amp=amp,
        launcher=launcher,
        settings=user_settings(config, cfg, cfg_options),
    )
    with explain_failures(), resolve_test(cfg, flags, task.data, source) as (run, weights):
        if weights:
            metrics, analyzer = score_checkpoint(run, weights, task.training.analyzer, tta=tta)
            free_finished_runs()
        else:
            metric = build_coco_metric(run.data.bind(cfg.get("test_evaluator")))
            metrics = score_predictions(metric, str(predictions))
            analyzer = task.training.analyzer([metric])
        report = None
        if is_main_process():
            write_json(run.work_dir / "metrics.json", metrics)
            report = report_test(run, analyzer, metrics, str(predictions or source))
    return RunResult(run.work_dir, metrics, main_scores(metrics, task.training.metrics), report)


test.__test__ = False  # type: ignore[attr-defined]  # Or pytest collects it wherever it is imported.
