"""Score one checkpoint on a config's test data."""

import re
from pathlib import Path

from mmengine import Config
from mmengine.registry import MODELS

from ..checkpoint.format import Checkpoint
from ..checkpoint.loading import load_weights
from ..errors import listed
from ..models.build import build_model, config_errors
from ..ops.dispatch import inference_dtype, select_device
from ..utils.console import say
from .loops.runner import QuietRunner
from .loops.val_loop import ScoreLoop
from .work_dir.changes import differences
from .work_dir.checkpoints import plain

_NO_EFFECT_ON_SCORES = re.compile(r"\.(train_cfg|drop_path_rate|frozen_stages|_scope_)\b")


def score_checkpoint(
    cfg: Config, checkpoint: Checkpoint, work_dir: Path, *, tta: bool, amp: bool
) -> dict[str, float]:
    model = build_model(cfg)
    load_weights(model, checkpoint)
    _mention_other_settings(cfg, checkpoint)
    if tta:
        cfg.test_dataloader.dataset.pipeline = cfg.tta_pipeline
        cfg.test_dataloader.batch_size = 1
        model = MODELS.build(cfg.tta_model, default_args={"module": model})
    # Custom hooks belong to training: an EMA hook would swap the loaded weights out.
    cfg.custom_hooks, cfg.default_hooks = [], {}
    with QuietRunner(cfg, model, work_dir, "test.log").opened() as runner:
        with config_errors("test data"):
            dtype = inference_dtype(select_device(), amp)
            loop = ScoreLoop(runner, cfg.test_dataloader, cfg.test_evaluator, dtype)
        runner.attach(None, loop)
        loop.rehearse()
        return loop.run()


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
        for config in (stored, plain(cfg.to_dict()))
    )
    changes = [c for c in differences(old, new, list(new)) if not _NO_EFFECT_ON_SCORES.search(c)]
    if changes:
        say(
            f"This config differs from the checkpoint's own, and is used: {listed(changes, 6)}. "
            "Its work dir's config.py scores it as it was trained."
        )
