"""Where a config's training and evaluation spend their time on a real dataset."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from mmengine import Config
from mmengine.evaluator import Evaluator
from mmengine.registry import DATASETS
from mmengine.runner import Runner

from ..checkpoint.format import read_checkpoint
from ..checkpoint.loading import load_weights
from ..data import PreparedData, prepare_data
from ..engine.loops.loader import TrainLoader
from ..engine.loops.step import TrainStep
from ..engine.resolve.plan import make_plan
from ..engine.resolve.training import mixed_precision
from ..engine.resolve.workers import fit_workers
from ..models.build import build_model, library_scope, use_compact_outputs
from ..ops.dispatch import select_device, training_dtype
from ..tasks import task_of
from ..utils.config_files import ConfigSource, config_name, load_config
from ..utils.user_settings import UserSettings
from .machine import describe_machine
from .model_steps import watched_optimizer
from .parts import Stopwatch
from .report import Report
from .timing import check_rounds

_PARTS = ("waiting", "input", "backbone", "neck", "heads", "optimizer", "metric")
_COLUMNS = {
    "workers": ("workers", "{}"),
    "ms": ("ms per image", "{:.1f}"),
    **{f"{part}_share": (part, "{:.1%}") for part in _PARTS},
}


def benchmark_on_data(
    config: ConfigSource,
    data: str | Path | None = None,
    *,
    checkpoint: str | Path | None = None,
    rounds: int = 5,
    warmups: int = 1,
    cfg_options: Mapping[str, Any] | None = None,
) -> Report:
    """Evaluate the validation split once, then train for `warmups + rounds` batches.

    Without `checkpoint` the weights are random, and a detector's work is not a trained one's.
    """
    check_rounds(rounds, warmups)
    cfg = load_config(config, cfg_options)
    with library_scope(cfg):
        prepared = prepare_data(cfg, task_of(cfg).data, data, training=True)
        for loader in ("train_dataloader", "val_dataloader"):
            fit_workers(cfg, loader, select_device(), UserSettings(cfg_options or {}))
        model = build_model(cfg).to(select_device())
        if checkpoint:
            load_weights(model, read_checkpoint(checkpoint))
        watch = Stopwatch()
        watch.follow(model)
        scored = _evaluate(cfg, prepared, model, watch)
        trained = _train(cfg, prepared, model, watch, rounds, warmups)
    rows = [
        _row("training", cfg.train_dataloader, watch.runs[-1], trained),
        _row("evaluation", cfg.val_dataloader, watch.runs[0], scored),
    ]
    named = [row | {"model": config_name(cfg)} for row in rows]
    return Report(describe_machine(select_device()), named, _COLUMNS)


def _row(case: str, loader: Any, parts: dict[str, float], images: int) -> dict[str, Any]:
    total = sum(parts.values())
    ms = 1e3 * total / images
    shares = {f"{part}_share": seconds / total for part, seconds in parts.items()}
    return dict(case=case, workers=loader.num_workers, images=images, ms=ms, runs_ms=[ms], **shares)


def _waited_for(batches: Iterable[Any], watch: Stopwatch) -> Iterator[Any]:
    watch.start("waiting")
    for batch in batches:
        watch.switch("input")
        yield batch
        watch.switch("waiting")


@torch.no_grad()
def _evaluate(cfg: Config, data: PreparedData, model: Any, watch: Stopwatch) -> int:
    use_compact_outputs(model.eval())
    loader = Runner.build_dataloader(data.bind(cfg.val_dataloader))
    evaluator = Evaluator(data.bind(cfg.val_evaluator))
    evaluator.dataset_meta = loader.dataset.metainfo
    for batch in _waited_for(loader, watch):
        outputs = model.test_step(batch)
        watch.switch("metric")
        evaluator.process(outputs, batch)
    watch.switch("metric")
    evaluator.evaluate(len(loader.dataset))
    watch.stop()
    return len(loader.dataset)


def _train(
    cfg: Config, data: PreparedData, model: Any, watch: Stopwatch, rounds: int, warmups: int
) -> int:
    dataset = DATASETS.build(data.bind(cfg.train_dataloader.dataset))
    batch_size = cfg.train_dataloader.batch_size
    plan = make_plan(cfg, len(dataset), 1, iters=warmups + rounds, batch_size=batch_size)
    loader = TrainLoader(dataset, cfg.train_dataloader, plan, 0, select_device())
    cfg.optim_wrapper.type, cfg.optim_wrapper.optimizer.lr = "OptimWrapper", 0.0
    optimizer = watched_optimizer(model.train(), cfg.optim_wrapper, watch)
    train_step = TrainStep(model, optimizer, 1, training_dtype(loader.device, mixed_precision(cfg)))
    with closing(loader.stream(0)) as batches:
        for count in (warmups, rounds):
            for batch in _waited_for(islice(batches, count), watch):
                train_step.accumulate([batch])
                train_step.update()
    return rounds * plan.micro_batch
