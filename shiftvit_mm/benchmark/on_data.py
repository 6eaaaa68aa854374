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
from ..models.tiling.tiler import tiler_of
from ..ops.dispatch import select_device, training_dtype
from ..tasks import task_of
from ..utils.config_files import ConfigSource, config_name, load_config
from ..utils.user_settings import UserSettings
from .machine import describe_machine
from .model_steps import timed_optimizer
from .report import Report
from .timing import PartTimer, check_rounds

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

    Args:
        config: A config file, a bundled config's name or a `Config`.
        data: The dataset's folder. None uses the one that the config names.
        checkpoint: Weights to use. Random ones give a detector other work than trained ones do.
        rounds: The number of timed training batches.
        warmups: The number of untimed batches before those.
        cfg_options: Config overrides, as in `--cfg-options`.

    Example:
        >>> print(benchmark_on_data("quick/upernet", "my_data").table())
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
        timer = PartTimer()
        timer.register_hooks(model)
        scored = _evaluate(cfg, prepared, model, timer)
        trained = _train(cfg, prepared, model, timer, rounds, warmups)
    rows = [
        _row("training", cfg.train_dataloader, timer.runs[-1], trained),
        _row("evaluation", cfg.val_dataloader, timer.runs[0], scored),
    ]
    named = [row | {"model": config_name(cfg)} for row in rows]
    return Report(describe_machine(select_device()), named, _COLUMNS)


def _row(case: str, loader: Any, parts: dict[str, float], images: int) -> dict[str, Any]:
    total = sum(parts.values())
    ms = 1e3 * total / images
    shares = {f"{part}_share": seconds / total for part, seconds in parts.items()}
    return dict(case=case, workers=loader.num_workers, images=images, ms=ms, runs_ms=[ms], **shares)


def _timed_batches(batches: Iterable[Any], timer: PartTimer) -> Iterator[Any]:
    timer.start("waiting")
    for batch in batches:
        timer.switch("input")
        yield batch
        timer.switch("waiting")


@torch.no_grad()
def _evaluate(cfg: Config, data: PreparedData, model: Any, timer: PartTimer) -> int:
    use_compact_outputs(model.eval())
    loader = Runner.build_dataloader(data.bind(cfg.val_dataloader))
    evaluator = Evaluator(data.bind(cfg.val_evaluator))
    evaluator.dataset_meta = loader.dataset.metainfo
    tiler = tiler_of(loader.dataset)
    for batch in _timed_batches(loader, timer):
        outputs = tiler.test_step(model.test_step, batch) if tiler else model.test_step(batch)
        timer.switch("metric")
        evaluator.process(outputs, batch)
    timer.switch("metric")
    evaluator.evaluate(len(loader.dataset))
    timer.stop()
    return len(loader.dataset)


def _train(
    cfg: Config, data: PreparedData, model: Any, timer: PartTimer, rounds: int, warmups: int
) -> int:
    dataset = DATASETS.build(data.bind(cfg.train_dataloader.dataset))
    batch_size = cfg.train_dataloader.batch_size
    plan = make_plan(cfg, len(dataset), 1, iters=warmups + rounds, batch_size=batch_size)
    loader = TrainLoader(
        dataset, cfg.train_dataloader, plan, 0, select_device(), False, model.data_preprocessor
    )
    cfg.optim_wrapper.type, cfg.optim_wrapper.optimizer.lr = "OptimWrapper", 0.0
    optimizer = timed_optimizer(model.train(), cfg.optim_wrapper, timer)
    train_step = TrainStep(model, optimizer, 1, training_dtype(loader.device, mixed_precision(cfg)))
    with closing(loader.stream(0)) as batches:
        for count in (warmups, rounds):
            for batch in _timed_batches(islice(batches, count), timer):
                train_step.update(train_step.accumulate([batch]))
    return rounds * plan.micro_batch
