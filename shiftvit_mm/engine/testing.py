"""Score one checkpoint on a config's test data."""

from mmengine.registry import MODELS

from ..checkpoint.format import Checkpoint
from ..checkpoint.loading import load_weights
from ..evaluation.report.analyzer import Analyzer
from ..models.build import build_model, config_errors
from .loops.runner import QuietRunner
from .loops.val_loop import ValidationLoop
from .resolve.run import TestRun


def score_checkpoint(
    run: TestRun, checkpoint: Checkpoint, analyzer: type[Analyzer], *, tta: bool
) -> tuple[dict[str, float], Analyzer]:
    """Score `checkpoint` on the run's test data. With `tta`, the config's `tta_model` wraps it."""
    cfg = run.cfg
    model = build_model(cfg)
    load_weights(model, checkpoint)
    if tta:
        model = MODELS.build(cfg.tta_model, default_args={"module": model})
    with QuietRunner(cfg, model, run.device, run.work_dir / "test.log").opened() as runner:
        with config_errors("test data"):
            loader, evaluator = run.data.bind([cfg.test_dataloader, cfg.test_evaluator])
            loop = ValidationLoop(runner, loader, evaluator, run.val_dtype, analyzer)
        runner.attach(None, loop)
        loop.sanity_check()
        return loop.run(), loop.analyzer
