"""Assemble a resolved run's model, runner and loops, and train."""

from typing import Any

import torch
from mmengine import Config
from mmengine.dist import broadcast, is_main_process
from mmengine.runner import set_random_seed
from torch import nn

from ..checkpoint.loading import start_from
from ..data.batched import augment_on_device
from ..models.build import build_model, config_errors, unwrap
from ..models.layers import batch_norms
from ..models.shiftvit import ShiftStage
from ..ops.dispatch import describe_kernels
from ..utils.console import say
from ..utils.files import write_json, write_text
from ..utils.outputs import RUN_MARK
from .loops.expected_time import ExpectedTimeHook
from .loops.runner import QuietRunner
from .loops.train_loop import TrainLoop
from .loops.val_loop import ValidationLoop
from .optimizer import ComposedRulesConstructor
from .resolve.plan import Plan
from .resolve.run import Run
from .work_dir.train_state import TrainState


def run_training(run: Run) -> dict[str, float]:
    """Train, and return the last validation's scores."""
    cfg, plan = run.cfg, run.plan
    set_random_seed(cfg.randomness.seed)
    model = build_model(cfg, sync_batch_norm=True)
    augment_on_device(model, cfg, run.device)
    log_file = run.work_dir / "train.log"
    with QuietRunner(cfg, model, run.device, log_file, run.start.resumes).opened() as runner:
        loader = run.spec.loader(
            run.dataset,
            cfg.train_dataloader,
            plan,
            runner.seed,
            run.device,
            cfg.get("batch_by_size", False),
            model.data_preprocessor,
        )
        loop = TrainLoop(runner, loader, plan)
        with config_errors("validation, optimizer or schedule"):
            val_loader, evaluator = run.data.bind([cfg.val_dataloader, cfg.val_evaluator])
            val_loop = ValidationLoop(
                runner, val_loader, evaluator, run.val_dtype, run.spec.analyzer
            )
            runner.attach(loop, val_loop)
            runner.optim_wrapper = runner.build_optim_wrapper(_optimizer_cfg(cfg))
            runner.param_schedulers = runner.build_param_scheduler(plan.schedulers)
        # With no gradient this changes nothing, but the schedulers warn unless a step came first.
        runner.optim_wrapper.step()
        step = run.spec.step(runner.model, runner.optim_wrapper, plan.accumulation, run.dtype)
        state = TrainState(run, runner, step)
        runner.message_hub.update_info("checkpoint_meta", run.meta)
        runner.register_hook(ExpectedTimeHook(plan.steps))
        runner.call_hook("before_run")
        loop.iter = _load_start(run, unwrap(runner.model), state)
        say(f"Training {plan.describe()}, in {str(run.dtype or 'float32').removeprefix('torch.')}.")
        say(_describe_hardware(run, model))
        if moved := loader.moved_steps():
            say(f"Augmenting on the device, in batches: {', '.join(moved)}.")
        _mention_small_batch_norm(runner.model, plan)
        if is_main_process():
            write_json(run.work_dir / RUN_MARK, run.mark)
            write_json(run.work_dir / "data.json", run.data.report)
            write_text(run.work_dir / "config.py", run.cfg.pretty_text)
            runner.open_logs(state.history, plan.steps_per_epoch)
        scores = loop.run(state)
        runner.call_hook("after_run")
    return scores


def _load_start(run: Run, model: Any, state: TrainState) -> int:
    """Give the model its first weights, and return the first step."""
    checkpoint, step = run.start.checkpoint, 0
    say(run.start.description)
    if checkpoint and run.start.resumes:
        step = state.restore(checkpoint)
    else:
        model.init_weights()
        if checkpoint:
            say(start_from(model, checkpoint, run.dataset.metainfo.get("classes", ())))
        for tensor in model.state_dict().values():
            broadcast(tensor)
    if checkpoint:  # The run would keep them in memory to its end.
        checkpoint.tensors.clear()
        checkpoint.extras.clear()
    return step


def _describe_hardware(run: Run, model: nn.Module) -> str:
    device, count = run.device, run.plan.micro_batch
    name = f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device
    impls = [module.impl for module in model.modules() if isinstance(module, ShiftStage)]
    is_fused = bool(impls) and "reference" not in impls
    kernels = describe_kernels(device, run.dtype) if is_fused else "plain PyTorch"
    return f"Device: {name}, with {kernels}, holding {count} image{'s' * (count > 1)} at once."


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
    if (
        settings.get("constructor", "DefaultOptimWrapperConstructor")
        == "DefaultOptimWrapperConstructor"
    ):
        settings["constructor"] = f"shiftvit_mm.{ComposedRulesConstructor.__name__}"
    return settings | {"type": "OptimWrapper"}
