"""Assemble a training run from a config that states its plan."""

from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.dist import broadcast, get_rank, is_main_process
from mmengine.runner import set_random_seed
from torch import nn

from ..checkpoint.loading import start_from
from ..errors import UserError
from ..models.build import build_model, config_errors, unwrap
from ..models.layers import batch_norms
from ..ops.dispatch import select_device, training_dtype
from ..utils.console import say
from ..utils.files import write_json, write_text
from .loops.loader import build_loader
from .loops.runner import QuietRunner
from .loops.step import Stepper
from .loops.train_loop import StepLoop
from .loops.val_loop import ScoreLoop
from .optimizer import ComposedRulesConstructor
from .resolve.plan import Plan
from .resolve.starting_point import StartingPoint, find_starting_point
from .work_dir.checkpoints import CheckpointStore, describe_run
from .work_dir.train_state import RunState


def run_training(
    cfg: Config,
    dataset: Any,
    data_report: dict[str, Any],
    plan: Plan,
    work_dir: Path,
    resume: bool | Path,
) -> dict[str, float]:
    """Train, and return the last validation's scores."""
    store = CheckpointStore(work_dir, cfg.default_hooks.checkpoint.get("max_keep_ckpts", 3))
    start = find_starting_point(cfg, store, resume)
    if start.resumes and start.checkpoint and start.checkpoint.meta["step"] > plan.steps:
        raise UserError(
            f"The run is at step {start.checkpoint.meta['step']}, past this recipe's {plan.steps}. "
            "Resume with the flags that it was started with."
        )
    cfg.resume = start.resumes
    meta = describe_run(cfg, dataset.metainfo)
    set_random_seed(cfg.randomness.seed)
    model = build_model(cfg, sync_batch_norm=True)

    with QuietRunner(cfg, model, work_dir, "train.log").opened() as runner:
        loader = build_loader(
            dataset, cfg.train_dataloader, plan, seed=runner.seed, rank=get_rank()
        )
        loop = StepLoop(runner, loader, plan)
        dtype = training_dtype(
            select_device(),
            cfg.get("mixed_precision", cfg.optim_wrapper.get("type") == "AmpOptimWrapper" or "gpu"),
        )
        # The GPU kernels have no float32 form to validate in.
        val_dtype = dtype if cfg.model.backbone.get("impl") == "fused" else None
        with config_errors("validation, optimizer or schedule"):
            runner.attach(loop, ScoreLoop(runner, cfg.val_dataloader, cfg.val_evaluator, val_dtype))
            runner.optim_wrapper = runner.build_optim_wrapper(_optimizer_cfg(cfg))
            runner.param_schedulers = runner.build_param_scheduler(plan.schedulers)
        # With no gradient this changes nothing, but the schedulers warn unless a step came first.
        runner.optim_wrapper.step()
        stepper = Stepper(runner.model, runner.optim_wrapper, plan.accumulation, dtype)
        state = RunState(runner, stepper, store, meta)
        runner.call_hook("before_run")

        say(start.description)
        if start.resumes and start.checkpoint:
            loop.iter = state.restore(start.checkpoint)
        else:
            _initialise(unwrap(runner.model), start, meta)
        del start
        say(f"Training {plan.describe()}, in {str(dtype or 'float32').removeprefix('torch.')}.")
        _mention_small_batch_norm(runner.model, plan)
        if is_main_process():
            write_json(work_dir / "data.json", data_report)
            cfg.resume = False
            write_text(work_dir / "config.py", cfg.pretty_text)
        scores = loop.run(state)
        runner.call_hook("after_run")
    return scores


def _initialise(model: Any, start: StartingPoint, meta: dict[str, Any]) -> None:
    model.init_weights()
    if start.checkpoint:
        say(start_from(model, start.checkpoint, meta["dataset_meta"].get("classes", ())))
    for tensor in model.state_dict().values():
        broadcast(tensor)


def _mention_small_batch_norm(model: nn.Module, plan: Plan) -> None:
    if plan.accumulation > 1 and any(norm.training for norm in batch_norms(model.train())):
        say(
            f"Batch norm sees at most {plan.batch_size // plan.accumulation} of those images at "
            "once, which can cost accuracy. If memory allows, hold more with --cfg-options "
            f"train_dataloader.batch_size={plan.batch_size // plan.processes}."
        )


def _optimizer_cfg(cfg: Config) -> dict[str, Any]:
    # The loop does its own autocasting and loss scaling.
    settings = {k: v for k, v in cfg.optim_wrapper.items() if k not in ("dtype", "loss_scale")}
    constructor = f"shiftvit_mm.{ComposedRulesConstructor.__name__}"
    return {"constructor": constructor, **settings, "type": "OptimWrapper"}
