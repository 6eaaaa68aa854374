"""Resolve a test run: the one place where its config is edited."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from mmengine import Config
from mmengine.dist import is_main_process

from ...checkpoint.format import Checkpoint, read_checkpoint
from ...checkpoint.writing import to_builtins
from ...data import prepare_data
from ...data.spec import DataSpec
from ...errors import UserError, listed
from ...models.build import library_scope
from ...ops.dispatch import inference_dtype
from ...utils.config_files import config_name
from ...utils.console import say
from ...utils.user_settings import UserSettings
from ..distributed import main_process_first, process_group
from ..work_dir.changes import differences
from ..work_dir.folders import broadcast_path, holds_a_run, numbered_folder
from .run import TestRun
from .workers import fit_workers

_NO_EFFECT_ON_SCORES = re.compile(r"\.(train_cfg|drop_path_rate|frozen_stages|impl|_scope_)\b")


@dataclass(frozen=True, kw_only=True)
class TestFlags:
    """The user's choices, which `shiftvit_mm.test` documents."""

    data: str | Path | None = None
    work_dir: str | Path | None = None
    tta: bool = False
    device: str | None = None
    amp: bool | None = None
    launcher: str = "none"
    settings: UserSettings = field(default_factory=UserSettings)


@contextmanager
def resolve_test(
    cfg: Config, flags: TestFlags, data_spec: DataSpec, weights: str | Path | None
) -> Iterator[tuple[TestRun, Checkpoint | None]]:
    """Yield the run and its checkpoint, within the run's process group and library scope.

    Args:
        cfg: A copy of the user's config, with `--cfg-options` merged. The run takes it over.
        flags: The user's other choices.
        data_spec: The task's part for the data.
        weights: The checkpoint to score, or None for a results file.
    """
    if flags.tta and not (cfg.get("tta_model") and cfg.get("tta_pipeline")):
        raise UserError("--tta needs tta_model and tta_pipeline, which this config lacks.")
    with process_group(cfg, flags.launcher, flags.device) as device, library_scope(cfg):
        work_dir = _choose_work_dir(flags.work_dir, cfg)
        with main_process_first():
            checkpoint = read_checkpoint(weights) if weights else None
        data = prepare_data(
            cfg,
            data_spec,
            flags.data,
            training=False,
            checkpoint=checkpoint,
            needs_images=bool(weights),
        )
        say(data.summary)
        if checkpoint:
            say(f"Scoring {weights}.")
            _mention_other_settings(cfg, checkpoint)
        fit_workers(cfg, "test_dataloader", device, flags.settings)
        if flags.tta:
            cfg.test_dataloader.dataset.pipeline = cfg.tta_pipeline
            cfg.test_dataloader.batch_size = 1
        # Custom hooks belong to training: an EMA hook would swap the loaded weights out.
        cfg.custom_hooks, cfg.default_hooks = [], {}
        dtype = inference_dtype(device, flags.amp)
        run = TestRun(_cfg=cfg, data=data, work_dir=work_dir, device=device, val_dtype=dtype)
        yield run, checkpoint


def _choose_work_dir(given: str | Path | None, cfg: Config) -> Path:
    if not given:
        name = f"{config_name(cfg)}_test"
        return broadcast_path(numbered_folder(name) if is_main_process() else Path())
    # A training run's own metrics.json must stay.
    is_training_run = (Path(given) / "train.log").exists() and holds_a_run(Path(given))
    return Path(given, "test") if is_training_run else Path(given)


def _mention_other_settings(cfg: Config, checkpoint: Checkpoint) -> None:
    """The same weights score differently at another image size, or with other thresholds."""
    stored = checkpoint.meta.get("config")
    if not isinstance(stored, dict):
        return
    old, new = (
        {
            "model": config.get("model"),
            "data_preprocessor": config.get("data_preprocessor"),
            "pipeline": (config.get("test_dataloader") or {}).get("dataset", {}).get("pipeline"),
        }
        for config in (stored, to_builtins(cfg.to_dict()))
    )
    changes = [c for c in differences(old, new, list(new)) if not _NO_EFFECT_ON_SCORES.search(c)]
    if changes:
        say(
            f"This config differs from the checkpoint's own, and is used: {listed(changes, 6)}. "
            "Its work dir's config.py scores it as it was trained."
        )
