"""Score a checkpoint, or a file of predictions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.dist import is_main_process

from ..checkpoint.format import read_checkpoint
from ..data import prepare_data
from ..engine.distributed import main_process_first, process_group
from ..engine.failures import explained_failures
from ..engine.loops.runner import free_finished_runs
from ..engine.resolve.workers import fit_workers
from ..engine.testing import score_checkpoint
from ..engine.work_dir.folders import broadcast_path, holds_a_run, numbered_folder
from ..errors import UserError
from ..evaluation import score_predictions
from ..models.build import library_scope
from ..utils.config_files import ConfigSource, config_name, load_config, trained_weights
from ..utils.console import say
from ..utils.files import write_json
from .train import RunResult


def test(
    config: ConfigSource,
    checkpoint: str | Path | None = None,
    *,
    data: str | Path | None = None,
    predictions: str | Path | None = None,
    work_dir: str | Path | None = None,
    tta: bool = False,
    amp: bool = False,
    launcher: str = "none",
    cfg_options: Mapping[str, Any] | None = None,
) -> RunResult:
    """Score on the validation split. The arguments are those of the `test` command."""
    cfg = load_config(config, cfg_options)
    if checkpoint and predictions:
        raise UserError("Give a checkpoint or --predictions, not both.")
    source = None if predictions else trained_weights(cfg, checkpoint, cfg_options)
    if not (source or predictions):
        raise UserError("There is nothing to score. Give a checkpoint, or --predictions FILE.")
    if tta and not (cfg.get("tta_model") and cfg.get("tta_pipeline")):
        raise UserError("--tta needs tta_model and tta_pipeline, which this config lacks.")

    with explained_failures(), process_group(cfg, launcher), library_scope(cfg):
        out = _choose_work_dir(work_dir, cfg)
        if predictions:
            say(prepare_data(cfg, data, training=False, needs_images=False).summary)
            metrics = score_predictions(cfg, Path(predictions))
        elif source:
            with main_process_first():
                weights = read_checkpoint(source)
            prepared = prepare_data(
                cfg, data, training=False, classes=weights.classes, held_out=weights.held_out
            )
            say(f"{prepared.summary}\nScoring {source}.")
            fit_workers(cfg, "test_dataloader", cfg_options)
            metrics = score_checkpoint(cfg, weights, out, tta=tta, amp=amp)
            free_finished_runs()
        if is_main_process():
            write_json(out / "metrics.json", metrics)
    return RunResult(out, metrics)


test.__test__ = False  # type: ignore[attr-defined]  # Or pytest collects it wherever it is imported.


def _choose_work_dir(given: str | Path | None, cfg: Config) -> Path:
    if not given:
        name = f"{config_name(cfg)}_test"
        return broadcast_path(numbered_folder(name) if is_main_process() else Path())
    # A training run's own metrics.json must stay.
    is_training_run = (Path(given) / "train.log").exists() and holds_a_run(Path(given))
    return Path(given, "test") if is_training_run else Path(given)
