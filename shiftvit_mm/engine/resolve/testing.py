"""Resolve a test run: the one place where its config is edited."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.dist import is_main_process

from ...checkpoint.format import Checkpoint
from ...checkpoint.writing import to_builtins
from ...data import prepare_data
from ...data.choices import asked_for
from ...data.public_weights import read_weights
from ...data.spec import DataSpec
from ...errors import UserError, listed
from ...models.build import library_scope
from ...ops.dispatch import inference_dtype
from ...utils.config_files import config_name
from ...utils.console import say
from ...utils.outputs import is_run, output_folder
from ...utils.user_settings import UserSettings
from ..distributed import main_process_first, process_group
from ..work_dir.changes import differences
from ..work_dir.folders import broadcast_path
from .data_paths import settle_data_paths
from .resuming import require_same_data
from .run import TestRun
from .settings import check_overrides_hold, check_settings
from .workers import fit_workers

_OUTPUTS = ("metrics.json", "report.json", "report.html")
_NO_EFFECT_ON_SCORES = re.compile(r"\.(train_cfg|drop_path_rate|frozen_stages|impl|_scope_)\b")


@dataclass(frozen=True, kw_only=True)
class TestFlags:
    """The user's choices, which `shiftvit_mm.test` documents."""

    data: str | Path | None = None
    work_dir: str | Path | None = None
    overwrite: bool = False
    tta: bool = False
    image_size: int | None = None
    tile: bool | None = None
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
    check_settings(cfg, flags.settings)
    _apply_validation_overrides(cfg, flags.settings.options)
    if not flags.data:
        settle_data_paths(cfg, flags.settings)
    cfg.update(asked_for(dict(image_size=flags.image_size, tile=flags.tile)))
    with (
        process_group(cfg, flags.launcher, flags.device) as device,
        library_scope(cfg),
        _work_dir(cfg, flags) as work_dir,
    ):
        with main_process_first():
            checkpoint = read_weights(weights) if weights else None
            data = prepare_data(
                cfg,
                data_spec,
                flags.data,
                training=False,
                checkpoint=checkpoint,
                needs_images=bool(weights),
            )
        if flags.tta and data.choices.tile:
            raise UserError("--tta does not work in tiles. Leave it out, or pass --no-tile.")
        say(data.summary)
        require_same_data(data)
        check_overrides_hold(cfg, flags.settings, has_data_flag=bool(flags.data))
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


@contextmanager
def _work_dir(cfg: Config, flags: TestFlags) -> Iterator[Path]:
    given = flags.work_dir or flags.settings.options.get("work_dir")
    if given and is_run(given):  # A training run's own metrics.json must stay.
        given = Path(given, "test")
    name = f"{config_name(cfg)}_test"
    claim = output_folder(given, _OUTPUTS, flags.overwrite, name)
    with claim if is_main_process() else nullcontext() as folder:
        yield broadcast_path(folder)


def _apply_validation_overrides(cfg: Config, options: Mapping[str, Any]) -> None:
    """`test` scores the validation split, so an override of that split's settings is meant."""
    twins = {f"test{key[3:]}": value for key, value in options.items() if key.startswith("val_")}
    cfg.merge_from_dict({key: value for key, value in twins.items() if key not in options})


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
