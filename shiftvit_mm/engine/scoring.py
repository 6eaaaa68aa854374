"""Score one checkpoint on a config's test data."""

from pathlib import Path

from mmengine import Config
from mmengine.registry import MODELS

from ..models.sources import Checkpoint
from .model import build_model, config_errors
from .precision import mixed_dtype
from .runner import QuietRunner
from .score_loop import ScoreLoop
from .weights import load_weights


def score_checkpoint(
    cfg: Config, checkpoint: Checkpoint, work_dir: Path, *, tta: bool, amp: bool
) -> dict[str, float]:
    model = build_model(cfg)
    load_weights(model, checkpoint)
    if tta:
        cfg.test_dataloader.dataset.pipeline = cfg.tta_pipeline
        cfg.test_dataloader.batch_size = 1
        model = MODELS.build(cfg.tta_model, default_args={"module": model})
    # Custom hooks belong to training: an EMA hook would swap the loaded weights out.
    cfg.custom_hooks, cfg.default_hooks = [], {}
    with QuietRunner(cfg, model, work_dir, "test.log").opened() as runner:
        with config_errors("test data"):
            dtype = mixed_dtype() if amp else None
            loop = ScoreLoop(runner, cfg.test_dataloader, cfg.test_evaluator, dtype)
        runner.attach(None, loop)
        return loop.run()
